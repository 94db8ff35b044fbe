"""Arrays of any library to the bytes of the wire, and back to NumPy."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# A datatype's name here, in NumPy and in safetensors. BF16 travels as its bits.
DATATYPES = {
    "BOOL": ("?", "BOOL"),
    "UINT8": ("u1", "U8"),
    "UINT16": ("<u2", "U16"),
    "UINT32": ("<u4", "U32"),
    "UINT64": ("<u8", "U64"),
    "INT8": ("i1", "I8"),
    "INT16": ("<i2", "I16"),
    "INT32": ("<i4", "I32"),
    "INT64": ("<i8", "I64"),
    "FP16": ("<f2", "F16"),
    "BF16": ("<u2", "BF16"),
    "FP32": ("<f4", "F32"),
    "FP64": ("<f8", "F64"),
}
DTYPES = {name: np.dtype(code) for name, (code, _) in DATATYPES.items()}
_NAMES = {dtype: name for name, dtype in DTYPES.items() if name != "BF16"}


@dataclass(slots=True)
class Raw:
    """A tensor as the daemon holds it: row-major and little-endian."""

    datatype: str
    shape: tuple[int, ...]
    data: memoryview

    def bits(self) -> Array:
        array = np.frombuffer(self.data, DTYPES[self.datatype]).reshape(self.shape)
        return array if array.flags.aligned else array.copy()

    def numpy(self) -> Array:
        """NumPy has no bfloat16: that is ml_dtypes's if it is installed, and otherwise FP32."""
        bits = self.bits()
        if self.datatype != "BF16":
            return bits
        try:
            import ml_dtypes
        except ImportError:
            return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return np.asarray(bits.view(ml_dtypes.bfloat16))


def datatype_of(dtype: Any) -> str:
    """Takes NumPy's dtypes and names, PyTorch's dtypes, and the daemon's names."""
    if isinstance(dtype, np.dtype) and dtype in _NAMES:
        return _NAMES[dtype]
    text = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if text.upper() in DATATYPES or text == "bfloat16":
        return "BF16" if text == "bfloat16" else text.upper()
    native = np.dtype(text if type(dtype).__module__ == "torch" else dtype).newbyteorder("<")
    if native not in _NAMES:
        raise TypeError(f"tensord has no datatype for {dtype}")
    return _NAMES[native]


def _on_host(array: Any) -> Array:
    if np.ma.is_masked(array):
        raise TypeError("tensord has no masks: pass the array's filled()")
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return np.asarray(array)
    if array.__dlpack_device__()[0] == 1:
        return np.from_dlpack(array)
    return np.from_dlpack(array, device="cpu")


def to_raw(array: Any) -> Raw:
    if type(array) is np.ndarray and array.size and (datatype := _NAMES.get(array.dtype)):
        return Raw(datatype, array.shape, array.ravel().data.cast("B"))
    if isinstance(array, Raw):
        return array
    torch = sys.modules.get("torch")
    if not isinstance(array, np.ndarray) and torch and isinstance(array, torch.Tensor):
        flat = array.detach().resolve_neg().cpu().reshape(-1).contiguous()
        bits = flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy()
        return Raw(datatype_of(array.dtype), tuple(array.shape), bits.data)
    host = _on_host(array)
    datatype = datatype_of(host.dtype)
    if datatype != "BF16":
        host = host.astype(DTYPES[datatype], copy=False)
    return Raw(datatype, host.shape, host.ravel().view(np.uint8).data)
