"""Arguments and results of TVM's functions, as arrays, scalars, `Shape`s and tuples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tvm

from relaywatch.data.device import TargetText
from relaywatch.data.tensors import Array, Shape
from relaywatch.ir.compat.arrays import is_tvm_tensor, to_numpy, to_tvm
from relaywatch.ir.compat.devices import target_of, target_text


def to_tvm_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return to_tvm(value)
    if isinstance(value, Shape):
        return tvm.runtime.ShapeTuple(value.dims)
    if isinstance(value, TargetText):
        return target_of(value)
    return tuple(map(to_tvm_value, value)) if isinstance(value, tuple) else value


def from_tvm_value(value: Any) -> Any:
    """Anything else, such as a closure, is passed through."""
    if is_tvm_tensor(value):
        return to_numpy(value)
    kind = type(value).__name__
    if kind in ("Shape", "ShapeTuple"):
        return Shape(tuple(int(dim) for dim in value))
    if kind == "Target":
        return target_text(value)
    if kind in ("Array", "ADT", "list", "tuple"):
        return tuple(map(from_tvm_value, value))
    return str(value) if isinstance(value, str) else value


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for member in value:
            yield from leaves_of(member)
    else:
        yield value


def arrays_in(value: Any) -> Iterator[Array]:
    return (leaf for leaf in leaves_of(value) if isinstance(leaf, np.ndarray))
