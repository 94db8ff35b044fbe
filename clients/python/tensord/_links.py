"""PyTorch's parameters follow the daemon's by copies, or are the same memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from . import _inference
from ._arrays import Raw
from ._cuda import ImportedBlock
from ._transport import path_of
from .optimizer import Optimizer


def tensor_from(raw: Raw) -> Any:
    if raw.datatype == "BF16":
        return torch.from_numpy(raw.bits().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(raw.bits())


class HostLink:
    """Gradients go up and parameters come down with each step."""

    def __init__(self, remote: Optimizer, params: Mapping[str, Any], fresh: list[str]) -> None:
        """The parameters named in `fresh` go to the daemon, and the others come from it."""
        self._remote = remote
        self._params = params
        self._versions = {}
        for name, param in params.items():
            if name in fresh:
                remote.client.put(name, param)
            else:
                param.copy_(tensor_from(remote.client._transfers.get(name)))
            self._versions[name] = param._version

    def step(self, gradients: Mapping[str, Any], parameters: Mapping[str, object]) -> None:
        client = self._remote.client
        for name in gradients:
            # It was written here, as load_state_dict() does.
            if self._params[name]._version != self._versions[name]:
                client.put(name, self._params[name])
        path = path_of("optimizers", self._remote.name, "/step")
        outputs, _ = _inference.infer(
            client._transport, client._shared, path, gradients, parameters, outputs=list(gradients)
        )
        for name, raw in outputs.items():
            self._versions[name] = self._params[name].copy_(tensor_from(raw))._version

    def close(self) -> None:
        pass


class DeviceLink:
    """The parameters become views of the daemon's, and gradients are copied within the GPU.

    An optimizer that never steps holds the gradients, so that they are exported as one block.
    """

    def __init__(self, remote: Optimizer, params: Mapping[str, Any], fresh: list[str]) -> None:
        """OSError if the daemon's memory is not on the parameters' GPU."""
        client = remote.client
        self._remote = remote
        self._params = params
        self._device = next(iter(params.values())).device
        self._shared: dict[str, Any] = {}
        self._gradient_names = {name: f"{name}.grad" for name in params}
        for name, param in params.items():
            client.full(self._gradient_names[name], param.shape, dtype=param.dtype, if_absent=True)
        self._holder = client.sgd(f"{remote.name}.grads", self._gradient_names.values())
        try:
            self._gradients = self._views(self._holder)
            self._shared = self._views(remote)
        except OSError:
            self.close()
            raise
        for name, param in params.items():
            if name in fresh:
                self._shared[name].copy_(param)
            param.data = self._shared[name]

    def _views(self, optimizer: Optimizer) -> dict[str, Any]:
        export = optimizer.export()
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()  # also makes its context this thread's
            block = torch.as_tensor(ImportedBlock(export))
        if block.device != self._device:
            raise OSError("the daemon runs on another GPU")
        return {
            name: block[place["offset"] :][: place["byte_size"]].view(param.dtype).view(param.shape)
            for (name, param), place in zip(self._params.items(), export["tensors"], strict=True)
        }

    def step(self, gradients: Mapping[str, Any], parameters: Mapping[str, object]) -> None:
        apart = [name for name, grad in gradients.items() if grad is not self._gradients[name]]
        if apart:
            torch._foreach_copy_(
                [self._gradients[name] for name in apart], [gradients[name] for name in apart]
            )
        # Under zero_grad(set_to_none=False), later gradients then arrive in place.
        for name in apart:
            self._params[name].grad = self._gradients[name]
        # This is checked while the copies run.
        for name in gradients:
            if self._params[name].data_ptr() != self._shared[name].data_ptr():
                self._params[name].data = self._shared[name].copy_(self._params[name])
        torch.autograd.graph.increment_version([self._params[name] for name in gradients])
        inputs = {name: self._gradient_names[name] for name in gradients}
        torch.cuda.current_stream(self._device).synchronize()
        self._remote._submit("/step", inputs, (), parameters)

    def close(self) -> None:
        for name, view in self._shared.items():
            if self._params[name].data_ptr() == view.data_ptr():
                self._params[name].data = view.clone()
            if self._params[name].grad is self._gradients[name]:
                self._params[name].grad = self._gradients[name].clone()
        torch.cuda.synchronize(self._device)
        view = None
        self._shared, self._gradients = {}, {}
        self._remote.release()
        self._holder.release()
        self._holder.delete()
        for name in self._gradient_names.values():
            self._remote.client.tensor(name).delete()
