"""Opens the daemon's exported memory here, through the driver that PyTorch has loaded."""

import base64
import ctypes
import weakref
from collections.abc import Mapping
from typing import Any

LAZY_PEER_ACCESS = 1


class _Handle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class ImportedBlock:
    """Bytes on the current device, for `torch.as_tensor`. The last reference unmaps them."""

    def __init__(self, export: Mapping[str, Any]) -> None:
        driver = ctypes.CDLL("libcuda.so.1")
        address = ctypes.c_uint64()
        handle = _Handle.from_buffer_copy(base64.b64decode(export["raw_handle"]["b64"]))
        if error := driver.cuIpcOpenMemHandle_v2(ctypes.byref(address), handle, LAZY_PEER_ACCESS):
            raise OSError(f"the daemon's memory cannot be opened here (CUDA error {error})")
        weakref.finalize(self, driver.cuIpcCloseMemHandle, address)
        self.__cuda_array_interface__ = {
            "data": (address.value, False),
            "shape": (export["byte_size"],),
            "typestr": "|u1",
            "version": 2,
        }
