"""Tensors from and to other libraries, by the DLPack protocol."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenon.runtime.manifest import DTYPE_CODES

CPU, CUDA, PINNED, OTHER = 1, 2, 3, 12
Device = tuple[int, int]
"""DLPack's type of device, and its number."""

_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_DTYPES = {(_CODES[dtype.name.rstrip("0123456789")], 8 * dtype.itemsize): dtype for dtype in DTYPE_CODES}
_VERSIONED_HEAD_BYTES = 32
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("rank", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


@dataclass(frozen=True)
class View:
    """Memory that `owner` keeps alive, on any device."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    device: Device
    owner: object
    strides: tuple[int, ...] | None = None
    """In bytes. None if it is dense."""

    @property
    def __array_interface__(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"u{self.dtype.itemsize}"}
        return {"version": 3, "data": (self.address or ctypes.addressof(_NOTHING), False), **layout}

    def bits(self) -> NDArray[Any]:
        """As unsigned integers. Unless the memory is the CPU's, nothing may read them."""
        return np.asarray(self)

    def export(self, max_version: tuple[int, int] | None) -> Any:
        """NumPy makes the capsule, since its deleter is safe on any thread. Only the description is changed."""
        capsule = self.bits().__dlpack__(max_version=max_version)
        tensor = _described_by(capsule)
        tensor.device_type, tensor.device_id = self.device
        tensor.code = next(code for (code, _), dtype in _DTYPES.items() if dtype == self.dtype)
        return capsule


_NOTHING = c_int64()


def device_of(value: object) -> Device:
    """The CPU, for whatever does not speak the protocol."""
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (CPU, 0)
    return (CPU, 0) if kind in (CPU, PINNED) else (int(kind), int(number))


def borrow(value: Any, stream: int | None = None) -> View:
    """The producer orders its pending work before that of the stream. The capsule is kept unused, as the owner."""
    capsule = value.__dlpack__(stream=stream) if stream else value.__dlpack__()
    tensor = _described_by(capsule)
    if tensor.lanes != 1 or (dtype := _DTYPES.get((tensor.code, tensor.bits))) is None:
        raise TypeError(f"DLPack's type {tensor.code} of {tensor.bits} bits is not supported")
    strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.rank]) if tensor.strides else None
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    return View((tensor.data or 0) + tensor.byte_offset, dtype, shape, device_of(value), capsule, strides)


def _described_by(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    return _Tensor.from_address(
        _capsule_pointer(capsule, name) + (_VERSIONED_HEAD_BYTES if b"versioned" in name else 0)
    )
