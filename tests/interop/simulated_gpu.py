"""CUDA's sharing, simulated for a daemon on the CPU, so that the device link runs without a GPU.

An export is a block here, which is kept equal to the daemon's tensors around each request. A CUDA
region is a region of system shared memory, into which its allocation is copied before each step.
"""

import itertools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import torch

import tensord
import tensord.torch
from tensord._http import Response
from tensord._transport import Transport

GRANULE = 4096
ALIGNMENT = 256
REAL_SEND = Transport._send


@dataclass
class Allocation:
    memory: torch.Tensor
    identity: int
    used: int = 0


@dataclass
class Exported:
    block: str
    memory: torch.Tensor
    in_daemon: bytes


def reply_of(value):
    body = memoryview(json.dumps(value).encode())
    return Response(200, {"content-type": "application/json"}, body)


def bytes_of(memory):
    return memory.numpy().tobytes()


class SimulatedGpu:
    device = torch.device("cpu")

    def __init__(self, monkeypatch):
        self.allocations = {}  # by address
        self.exported = {}  # by the tensor's name
        self.regions = {}  # by name: the allocation's identity, and the file
        self._blocks = {}
        self._numbers = itertools.count(1)
        self._inner = []  # transports that reach the daemon itself
        self._epoch = None
        self._current = None
        monkeypatch.setattr(tensord.torch._cuda, "gpu_of", lambda device: self)
        monkeypatch.setattr(tensord.torch._segments, "GRANULE", GRANULE)

        def send(transport, request):
            return self._send(transport, request)

        monkeypatch.setattr(Transport, "_send", send)

    # What tensord.torch asks of the driver.

    def wait_for_stream(self):
        pass

    wait_for_all = wait_for_stream

    def open(self, export):
        return self._blocks.pop(export["raw_handle"]["b64"])

    def allocate(self, size):
        memory = torch.zeros(size, dtype=torch.uint8)
        self.allocations[memory.data_ptr()] = Allocation(memory, next(self._numbers))
        return memory

    def allocation_at(self, address):
        for start, allocation in self.allocations.items():
            if start <= address < start + len(allocation.memory):
                return start, len(allocation.memory)
        return None

    def identity(self, address):
        return self.allocations[address].identity

    def handle(self, start):
        return str(start)

    # What PyTorch's allocator does.

    def place(self, tensor):
        """A copy in a segment. Any other tensor is as if it were in an expandable one."""
        size = tensor.nbytes
        if not self._current or self._current.used + size > GRANULE:
            self._current = self.allocations[self.allocate(GRANULE).data_ptr()]
        start = self._current.used
        self._current.used += -(-size // ALIGNMENT) * ALIGNMENT
        memory = self._current.memory[start : start + size]
        return memory.view(tensor.dtype).view(tensor.shape).data.copy_(tensor)

    def reallocate(self):
        """As if each segment were freed, and another came to lie at its address."""
        for allocation in self.allocations.values():
            if allocation.used:
                allocation.identity = next(self._numbers)

    # The daemon's side.

    def _send(self, transport, request):
        method, path, _ = request.head.decode().split(" ", 2)
        if transport not in self._inner and path.startswith("/v2/cudasharedmemory"):
            return self._region(method, path.replace("cuda", "system", 1), request)
        if transport in self._inner or not transport.checks_epoch:
            return REAL_SEND(transport, request)
        if not self._inner:
            self._td = tensord.connect(transport.url)
            self._td._transport.checks_epoch = False
            self._inner.append(self._td._transport)
        self._level()
        if path.endswith("/export"):
            return self._export(method, *path.split("/")[2:4])
        if method == "DELETE" and unquote(path.removeprefix("/v2/tensors/")) in self.exported:
            raise tensord.TensordError("it is exported", "conflict", 409)
        if path.endswith("/step"):
            self._fill_regions()
        response = REAL_SEND(transport, request)
        if path == "/v2":
            return reply_of({"extensions": ["cuda_shared_memory"]})
        self._level()
        return response

    def _level(self):
        epoch = self._td._transport.request("GET", "/v2/health/live").headers["tensord-epoch"]
        if epoch != self._epoch:
            self._epoch, self.exported = epoch, {}
        if not self.exported:
            return
        reply = self._td._transport.request("GET", "/v2/tensors?format=safetensors")
        tensors, _ = tensord._safetensors.decode(reply.body)
        for name, each in list(self.exported.items()):
            if name not in tensors:  # its session has ended
                del self.exported[name]
                continue
            there, here = bytes(tensors[name].data), bytes_of(each.memory)
            if there != each.in_daemon:
                each.memory.numpy().data[:] = each.in_daemon = there
            elif here != there:
                self._td.request(
                    "PATCH", tensord._transport.path_of("tensors", name, "?offset=0"), here
                )
                each.in_daemon = here

    def _export(self, method, kind, name):
        names = [unquote(name)]
        if kind == "optimizers":
            found = self._td.optimizer(names[0]).info()
            names = [each for group in found.get("groups", [found]) for each in group["params"]]
        if method == "DELETE":
            for each in names:
                self.exported.pop(each, None)
            return reply_of({})
        if any(each in self.exported for each in names):
            raise tensord.TensordError("they are not exported together", "conflict", 409)
        contents = [bytes(self._td._transfers.get(each).data) for each in names]
        sizes = [-(-len(each) // ALIGNMENT) * ALIGNMENT for each in contents]
        *offsets, size = itertools.accumulate(sizes, initial=0)
        handle = str(next(self._numbers))
        block = self._blocks[handle] = torch.zeros(size, dtype=torch.uint8)
        places = []
        for each, content, offset in zip(names, contents, offsets, strict=True):
            memory = block[offset : offset + len(content)]
            if content:
                memory.numpy().data[:] = content
            self.exported[each] = Exported(handle, memory, content)
            places.append({"name": each, "offset": offset, "byte_size": len(content)})
        return reply_of({"raw_handle": {"b64": handle}, "byte_size": size, "tensors": places})

    def _region(self, method, path, request):
        name, body = path.split("/")[-2], None
        if path.endswith("/unregister"):
            self.regions.pop(name, None)
        if not path.endswith("/register"):
            return reply_of(self._td.request(method, path))
        body = json.loads(bytes(request.body[0]))
        allocation = self.allocations[int(body.pop("raw_handle")["b64"])]
        shared = Path("/dev/shm", f"tensord-test-{name}")
        file = shared.open("w+b")
        try:
            file.truncate(body["byte_size"])
            self._td.request(method, path, {**body, "key": f"/{shared.name}"})
        finally:
            shared.unlink()
        self.regions[name] = allocation, allocation.identity, file
        return reply_of({})

    def _fill_regions(self):
        for allocation, identity, file in list(self.regions.values()):
            if allocation.identity == identity:  # otherwise the daemon sees the former memory
                os.pwrite(file.fileno(), bytes_of(allocation.memory), 0)
