"""Converts between NumPy arrays and TVM tensors without copying, for every element type."""

from __future__ import annotations

import ctypes
import math
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
import tvm

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.tensors import Array, Tensor, raw_bytes
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.features import has_numpy_float8_names, has_tvm_ffi

# TVM rejects a tensor that is less aligned than its own: 128 bytes in 0.8 and 0.9, and 64 since.
ALIGNMENT = 64 if has_tvm_ffi() else max(64, int(tvm.tir.decl_buffer((1,)).data_alignment))
# The source of the function that copies a NumPy array to a tensor, for a script to call.
TO_TENSOR = "tvm.runtime.tensor" if has_tvm_ffi() else "tvm.nd.array"
_OLD_NAMES = {"float8_e4m3fn": "e4m3_float8", "float8_e5m2": "e5m2_float8"}


def aligned_bytes(count: int) -> Array:
    """Return uninitialised bytes that are aligned as TVM requires."""
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def aligned_empty(shape: tuple[int, ...], dtype: str) -> Array:
    """Return an uninitialised array that is aligned as TVM requires."""
    kind = numpy_dtype(dtype)
    return aligned_bytes(math.prod(shape) * kind.itemsize).view(kind).reshape(shape)


def aligned_copy(array: Array) -> Array:
    """Return a contiguous, writable copy that is aligned as TVM requires."""
    copy = aligned_empty(array.shape, array.dtype.name)
    raw_bytes(copy)[:] = raw_bytes(array)
    return copy


def is_tvm_tensor(value: Any) -> bool:
    """Whether the value is a TVM tensor (an `NDArray` on older versions)."""
    if has_tvm_ffi():
        import tvm_ffi

        return isinstance(value, tvm_ffi.Tensor)
    return isinstance(value, tvm.nd.NDArray)


def as_tvm_tensor(value: Any) -> Any | None:
    """Return a TVM tensor as it is, a view of another library's, or None for any other value."""
    if is_tvm_tensor(value):
        return value
    if has_tvm_ffi() and hasattr(type(value), "__dlpack__"):
        with suppress(Exception):  # each library refuses in its own way
            return import_module("tvm_ffi").from_dlpack(value)
    return None


def tvm_dtype_name(dtype: np.dtype[Any]) -> str:
    """Return this TVM's name for a NumPy type."""
    return dtype.name if has_numpy_float8_names() else _OLD_NAMES.get(dtype.name, dtype.name)


def to_tvm(array: Array) -> Any:
    """Return a TVM tensor over the memory of `array`, which must be as `aligned_copy` makes it."""
    # DLPack in NumPy knows no bfloat16 or float8, so the bits travel as unsigned integers.
    bits = array.view(f"u{array.itemsize}")
    name = tvm_dtype_name(array.dtype)
    if has_tvm_ffi():
        if not array.size:
            return tvm.runtime.empty(array.shape, name)
        return tvm.runtime.from_dlpack(bits)._create_view(array.shape, name)
    if not array.size:
        return tvm.nd.empty(array.shape, name)
    tensor = tvm.nd.from_dlpack(bits.__dlpack__())
    tensor.handle.contents.dtype = tvm.DataType(name)
    return tensor


def tensor_data(tensor: Tensor) -> Any:
    """Return a TVM tensor that holds a copy of a saved one."""
    return to_tvm(aligned_copy(tensor.array))


def is_on_cpu(tensor: Any) -> bool:
    """Whether a TVM tensor is in the CPU's memory."""
    return str(tensor.device).startswith("cpu")


def to_numpy(tensor: Any) -> Array:
    """Return a writable view of a tensor on the CPU, or a copy of one on another device."""
    if not is_on_cpu(tensor):
        tensor = tensor.copyto(tvm.cpu())
    shape = tuple(int(dim) for dim in tensor.shape)
    try:
        dtype = numpy_dtype(str(tensor.dtype))
    except TypeError as error:
        raise Unsupported(f"tensors of type {tensor.dtype} are not supported") from error
    count = math.prod(shape) * dtype.itemsize
    if not count:
        return np.empty(shape, dtype)
    memory: Any = (ctypes.c_uint8 * count).from_address(_address(tensor, count))
    memory.owner = tensor
    return np.frombuffer(memory, np.uint8).view(dtype).reshape(shape)


def _address(tensor: Any, count: int) -> int:
    if has_tvm_ffi():  # data_ptr() leaves out the offset into a shared storage
        flat = tvm.runtime.Tensor._create_view(tensor, (count,), "uint8")
        return int(np.from_dlpack(flat).ctypes.data)
    return int(tensor.handle.contents.data + tensor.handle.contents.byte_offset)
