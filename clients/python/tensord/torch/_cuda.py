"""CUDA's sharing between processes, through the driver that PyTorch has loaded."""

import base64
import ctypes
import weakref
from collections.abc import Callable, Mapping
from ctypes import byref, c_size_t, c_uint64
from typing import Any

import torch
from torch import Tensor

LAZY_PEER_ACCESS = 1
POINTER_ATTRIBUTE_BUFFER_ID = 7


class _Handle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class _Block:
    """Bytes on the current device, for `torch.as_tensor`. The last reference frees them."""

    def __init__(self, address: c_uint64, size: int, free: Callable[[c_uint64], int]) -> None:
        weakref.finalize(self, free, address).atexit = False
        self.__cuda_array_interface__ = {
            "data": (address.value, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 2,
        }


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._driver = ctypes.CDLL("libcuda.so.1")
        # It is brief and called in long rows, so it keeps the interpreter's lock.
        self._get_attribute = ctypes.PyDLL("libcuda.so.1").cuPointerGetAttribute
        self._stream = torch.cuda.current_stream(device)

    def wait_for_stream(self) -> None:
        # current_stream() takes many times as long as this look.
        if torch._C._cuda_getCurrentRawStream(self.device.index) != self._stream.cuda_stream:
            self._stream = torch.cuda.current_stream(self.device)
        self._stream.synchronize()

    def wait_for_all(self) -> None:
        torch.cuda.synchronize(self.device)

    def _call(self, function: str, *arguments: object) -> int:
        with torch.cuda.device(self.device):
            torch.cuda.synchronize()  # also makes its context this thread's
            return int(getattr(self._driver, function)(*arguments))

    def _bytes_of(self, block: _Block) -> Tensor:
        with torch.cuda.device(self.device):
            return torch.as_tensor(block)

    def open(self, export: Mapping[str, Any]) -> Tensor:
        """The bytes that the daemon exports. OSError if they are not to be had on this GPU."""
        address = c_uint64()
        handle = _Handle.from_buffer_copy(base64.b64decode(export["raw_handle"]["b64"]))
        if error := self._call("cuIpcOpenMemHandle_v2", byref(address), handle, LAZY_PEER_ACCESS):
            raise OSError(f"the daemon's memory cannot be opened here (CUDA error {error})")
        size, close = export["byte_size"], self._driver.cuIpcCloseMemHandle
        block = self._bytes_of(_Block(address, size, close))
        if block.device != self.device:
            raise OSError("the daemon runs on another GPU")
        return block

    def allocate(self, size: int) -> Tensor:
        """Bytes that have a handle, whichever allocator PyTorch uses."""
        address = c_uint64()
        if self._call("cuMemAlloc_v2", byref(address), c_size_t(size)):
            torch.cuda.empty_cache()
            if error := self._call("cuMemAlloc_v2", byref(address), c_size_t(size)):
                raise torch.OutOfMemoryError(f"no room for {size} bytes (CUDA error {error})")
        return self._bytes_of(_Block(address, size, self._driver.cuMemFree_v2))

    def allocation_at(self, address: int) -> tuple[int, int] | None:
        """The start and size of the driver's allocation that holds it."""
        start, size = c_uint64(), c_size_t()
        if self._call("cuMemGetAddressRange_v2", byref(start), byref(size), c_uint64(address)):
            return None
        return start.value, size.value

    def identity(self, address: int) -> int | None:
        """It tells an allocation from a later one at the same address. None if it is freed."""
        found = c_uint64()
        error = self._get_attribute(byref(found), POINTER_ATTRIBUTE_BUFFER_ID, c_uint64(address))
        return None if error else found.value

    def handle(self, start: int) -> str | None:
        """In base64. Expandable segments and pooled memory have none."""
        handle = _Handle()
        if self._call("cuIpcGetMemHandle", byref(handle), c_uint64(start)):
            return None
        return base64.b64encode(bytes(handle)).decode()


def gpu_of(device: torch.device) -> Gpu | None:
    return Gpu(device) if device.type == "cuda" and torch.version.cuda else None
