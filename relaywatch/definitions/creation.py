"""Operators that make a tensor from a shape, a value or a few numbers."""

from __future__ import annotations

from functools import partial

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.definitions import index_limits
from relaywatch.definitions.casts import OUT_OF_RANGE, cast
from relaywatch.definitions.open_results import leave_open
from relaywatch.definitions.registry import Ints, Values, define, require


@define("relax.full", leaves_open=OUT_OF_RANGE, converts=False)
def full(shape: Ints, value: Values, *, dtype: str | None, working: str) -> Values:
    """Return a tensor of one value."""
    value = cast(value, dtype=dtype or np.asarray(value).dtype.name, working=working)
    return leave_open(np.full(shape, np.ma.getdata(value)), np.ma.getmask(value))


@define("relax.full_like", leaves_open=OUT_OF_RANGE, converts=False)
def full_like(x: Values, value: Values, *, dtype: str | None, working: str) -> Values:
    """Return a tensor of one value, with the shape of `x` and by default its type."""
    return full(x.shape, value, dtype=dtype or x.dtype.name, working=working)


for _name, _value in (("zeros", 0), ("ones", 1)):
    define(f"relax.{_name}")(partial(full, value=_value))
    define(f"relax.{_name}_like", converts=False)(partial(full_like, value=_value))


@define("relax.eye")
def eye(rows: int, columns: int, diagonal: int, *, dtype: str, working: str) -> Values:
    """Return a matrix with ones on one diagonal."""
    return cast(np.eye(rows, columns, diagonal, bool), dtype=dtype, working=working)


@define("relax.eye_like", converts=False)
def eye_like(x: Values, diagonal: int, *, dtype: str | None, working: str) -> Values:
    """Return `eye` with the shape of `x`, and by default its type."""
    rows, columns = x.shape
    return eye(rows, columns, diagonal, dtype=dtype or x.dtype.name, working=working)


@define("relax.arange", leaves_open="Integers from bounds that are fractions, or outside the type")
def arange(start: float, end: float, step: float, *, dtype: str, working: str) -> Values:
    """Return evenly spaced values, from `start` up to but not including `end`."""
    if is_float(dtype):
        return np.arange(start, end, step, dtype=working)
    require(start == int(start) and step == int(step), "integers with a fractional start or step")
    values = int(start) + int(step) * np.arange(max(int(-((start - end) // step)), 0))
    return leave_open(values.astype(dtype), values.astype(dtype) != values)


@define("relax.hamming_window")
def hamming_window(
    size: int, periodic: bool, alpha: float, beta: float, *, dtype: str, working: str
) -> Values:
    """Return `alpha - beta * cos(2 pi n / period)`, as in PyTorch."""
    require(is_float(dtype), f"{dtype=}")
    if size == 1:
        return np.ones(1, working)
    period = size if periodic else size - 1
    return alpha - beta * np.cos(np.arange(size, dtype=working) * (2 * np.pi / period))


@define("relax.one_hot", leaves_open="A negative index", indices=index_limits.depth)
def one_hot(indices: Values, on: Values, off: Values, *, depth: int, axis: int) -> Values:
    """Return a new axis that has `on` at each index, and `off` elsewhere."""
    values = np.where(indices[..., None] == np.arange(depth), on, off)
    return np.moveaxis(leave_open(values, indices[..., None] < 0), -1, axis)


@define("relax.shape_to_tensor")
def shape_to_tensor(shape: Ints) -> Values:
    """Return a shape as a vector."""
    return np.array(shape, np.int64)


@define("relax.size", converts=False)
def size(x: Values) -> Values:
    """Return the number of elements."""
    return np.int64(x.size)
