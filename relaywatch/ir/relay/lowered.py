"""Evaluates the operators that Relay's compilers introduce: kernel calls and the VM's memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tvm import relay

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.tensors import Array, raw_bytes
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.arrays import aligned_bytes, aligned_copy, aligned_empty
from relaywatch.ir.compat.values import arrays_in
from relaywatch.ir.protocol import Runtime

_NEEDS_DATA, _NEEDS_SHAPE = 1, 2


def allocate(ty: Any, runtime: Runtime, shapes: Iterator[Any] | None = None) -> Any:
    """Return poisoned memory for a result. `shapes` are its tensors', if its type lacks them."""
    if isinstance(ty, relay.TupleType):
        return tuple(allocate(field, runtime, shapes) for field in ty.fields)
    shape = tuple(int(dim) for dim in (ty.shape if shapes is None else next(shapes)))
    array = aligned_empty(shape, str(ty.dtype))
    raw_bytes(array)[:] = runtime.poison_byte
    return array


def call_kernel(name: str, call: Any, arguments: Any, runtime: Runtime) -> Any:
    """Allocate the result of a lowered call, as an executor would, and run its kernel."""
    result, inputs = call.checked_type, list(arrays_in(arguments))
    shapes = _result_shapes(call, arguments, runtime) if relay.ty.is_dynamic(result) else None
    outputs = allocate(result, runtime, shapes)
    runtime.call(name, [*inputs, *arrays_in(outputs)])
    return outputs


def _result_shapes(call: Any, arguments: tuple[Any, ...], runtime: Runtime) -> Iterator[Array]:
    metadata = getattr(call.attrs, "metadata", None)
    if metadata is None or "prim_shape_fn_var" not in metadata:
        raise Unsupported("a kernel's result has a dynamic shape, and no shape function")
    inputs = []
    for state, argument in zip(metadata["prim_shape_fn_states"], arguments, strict=True):
        arrays = list(arrays_in(argument))
        inputs += arrays if int(state) & _NEEDS_DATA else []
        inputs += map(_shape_of, arrays) if int(state) & _NEEDS_SHAPE else []
    result = call.checked_type
    tensors = list(result.fields) if isinstance(result, relay.TupleType) else [result]
    shapes = [np.zeros(len(t.shape) or (), np.int64) for t in tensors]
    runtime.call(str(metadata["prim_shape_fn_var"].name_hint), [*inputs, *shapes])
    return (shape if shape.ndim else shape[None][:0] for shape in shapes)


def _shape_of(array: Array) -> Array:
    return aligned_copy(np.array(array.shape or 0, np.int64))


def _storage(call: Any, runtime: Runtime, size: Array, *_: Any) -> Array:
    storage = aligned_bytes(int(size))
    storage[:] = runtime.poison_byte
    return storage


def _tensor(call: Any, _: Runtime, storage: Array, offset: Array, shape: Array) -> Array:
    dims, dtype = tuple(map(int, shape)) if shape.ndim else (), numpy_dtype(str(call.attrs.dtype))
    return storage[int(offset) :][: math.prod(dims) * dtype.itemsize].view(dtype).reshape(dims)


def _same(call: Any, _: Runtime, value: Any) -> Any:
    return value


# What moves no data, or only describes it. Each takes the call, the runtime and the arguments.
BOOKKEEPING: dict[str, Callable[..., Any]] = {
    "on_device": _same,
    "device_copy": _same,
    "annotation.stop_fusion": _same,
    "annotation.cast_hint": _same,
    "annotation.checkpoint": _same,
    "annotation.compiler_begin": _same,
    "annotation.compiler_end": _same,
    "nn.dropout": lambda call, runtime, data: (data, np.ones_like(data)),
    "memory.alloc_storage": _storage,
    "memory.alloc_tensor": _tensor,
    "memory.kill": lambda call, runtime, value: (),
    "vm.shape_of": lambda call, runtime, data: _shape_of(data),
    "vm.reshape_tensor": lambda call, runtime, data, shape: data.reshape(
        tuple(map(int, shape)) if shape.ndim else ()
    ),
}
