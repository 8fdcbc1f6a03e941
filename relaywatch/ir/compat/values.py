"""Converts the arguments and results of TVM's functions to and from plain values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tvm

from relaywatch.data.device import TargetText
from relaywatch.data.tensors import Array, Shape, leaves
from relaywatch.ir.compat.arrays import is_tvm_tensor, to_numpy, to_tvm
from relaywatch.ir.compat.devices import target_of, target_text


def to_tvm_value(value: Any) -> Any:
    """Convert an array, a `Shape`, a `TargetText` or a tuple of them. Scalars are unchanged."""
    if isinstance(value, np.ndarray):
        return to_tvm(value)
    if isinstance(value, Shape):
        return tvm.runtime.ShapeTuple(value.dims)
    if isinstance(value, TargetText):
        return target_of(value)
    return tuple(map(to_tvm_value, value)) if isinstance(value, tuple) else value


def from_tvm_value(value: Any) -> Any:
    """Invert `to_tvm_value`. Anything that has no plain form, such as a closure, is unchanged."""
    if is_tvm_tensor(value):
        return to_numpy(value)
    kind = type(value).__name__
    if kind in ("Shape", "ShapeTuple"):
        return Shape(tuple(int(dim) for dim in value))
    if kind == "Target":
        return target_text(value)
    if is_sequence(value):
        return tuple(map(from_tvm_value, value))
    return str(value) if isinstance(value, str) else value


def is_sequence(value: Any) -> bool:
    """Whether TVM passes a value as a tuple."""
    return type(value).__name__ in ("Array", "ADT", "list", "tuple")


def arrays_in(value: Any) -> Iterator[Array]:
    """Yield the arrays among the leaves of a value."""
    return (leaf for leaf in leaves(value) if isinstance(leaf, np.ndarray))


def with_arrays(value: Any, arrays: Iterator[Array]) -> Any:
    """Return a value with its arrays replaced by the next ones of `arrays`."""
    if isinstance(value, tuple):
        return tuple([with_arrays(member, arrays) for member in value])
    return next(arrays) if isinstance(value, np.ndarray) else value
