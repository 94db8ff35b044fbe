"""PyTorch's parameters follow the daemon's by copies, or are the same memory."""

from collections.abc import Container, Mapping
from itertools import compress, repeat
from operator import is_not
from typing import Any

import numpy as np
import torch

from . import _inference
from ._arrays import Raw
from ._cuda import ImportedBlock
from ._transport import encode_json
from .client import Client
from .optimizer import Optimizer

# PyTorch spins while it waits for the GPU, too. Waking can take half as long as a large step.
STEP_SPIN_SECONDS = 0.01


def tensor_from(raw: Raw) -> Any:
    if raw.datatype == "BF16":
        return torch.from_numpy(raw.bits().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(raw.bits())


class HostLink:
    """Gradients go up and parameters come down with each step."""

    def __init__(
        self, client: Client, remote: Optimizer, params: Mapping[str, Any], fresh: Container[str]
    ) -> None:
        """The parameters named in `fresh` go to the daemon, and the others come from it."""
        self._client = client
        self._remote = remote
        self._params = params
        for name, param in params.items():
            if name in fresh:
                client.put(name, param)
            else:
                param.copy_(tensor_from(client._transfers.get(name)))
        # Only a comparison shows a write through `data`, which leaves no version behind.
        self._in_daemon = {name: param.clone() for name, param in params.items()}

    def step(self, parameters: Mapping[str, object]) -> None:
        client = self._client
        gradients = {name: p.grad for name, p in self._params.items() if p.grad is not None}
        for name in gradients:
            if not torch.equal(self._params[name], self._in_daemon[name]):
                client.put(name, self._params[name])
                self._in_daemon[name].copy_(self._params[name])
        path = self._remote._path("/step")
        ending = _inference.ending_of(parameters, list(gradients))
        reply = _inference.infer(client._transport, client._shared, path, gradients, ending)
        for name, raw in reply.raw().items():
            self._params[name].copy_(self._in_daemon[name].copy_(tensor_from(raw)))

    def close(self) -> None:
        pass


class DeviceLink:
    """The parameters become views of the daemon's, and gradients are copied within the GPU.

    An optimizer that never steps holds the gradients, so that they are exported as one block.
    """

    def __init__(
        self, client: Client, remote: Optimizer, params: Mapping[str, Any], fresh: Container[str]
    ) -> None:
        """OSError if the daemon's memory is not on the parameters' GPU."""
        self._client = client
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
        self._share(fresh)
        self._trained: tuple[bool, ...] = ()
        self._inputs = b""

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

    def step(self, parameters: Mapping[str, object]) -> None:
        """The GPU waits for all of this, so the usual step takes no Python loop but one."""
        gradients = [param.grad for param in self._params.values()]
        trained = tuple(map(is_not, gradients, repeat(None)))
        if any(map(is_not, gradients, self._gradients.values())):
            self._gather(gradients)
        if list(map(torch.Tensor.data_ptr, self._params.values())) != self._addresses:
            self._share(self._params)
        torch.autograd.graph.increment_version(list(compress(self._params.values(), trained)))
        if trained != self._trained:
            inputs = dict(compress(self._gradient_names.items(), trained))
            self._trained, self._inputs = trained, encode_json(inputs)
        body = b'{"inputs":%b,"parameters":%b}' % (self._inputs, encode_json(parameters))
        torch.cuda.current_stream(self._device).synchronize()
        transport = self._client._transport
        transport.post(self._remote._path("/step"), [body], spins=STEP_SPIN_SECONDS)

    def _gather(self, gradients: list[Any]) -> None:
        apart = [
            (param, gradient, view)
            for param, gradient, view in zip(
                self._params.values(), gradients, self._gradients.values(), strict=True
            )
            if gradient is not None and gradient is not view
        ]
        if apart:
            _, sources, views = zip(*apart, strict=True)
            torch._foreach_copy_(views, sources)
        # Under zero_grad(set_to_none=False), later gradients then arrive in place.
        for param, _, view in apart:
            param.grad = view

    def _share(self, written_here: Container[str]) -> None:
        """Makes views of the parameters, as they are no longer once `data` has been assigned."""
        for name, param in self._params.items():
            view = self._shared[name]
            if name in written_here and param.data_ptr() != view.data_ptr():
                view.copy_(param)
            param.data = view
        self._addresses = [param.data_ptr() for param in self._params.values()]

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
            self._client.tensor(name).delete()
