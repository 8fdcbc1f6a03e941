"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.definitions.layouts import positive_axes
from relaywatch.definitions.open_results import (
    OVERFLOW,
    arithmetic,
    has_floats,
    leave_open,
    require_floats,
)
from relaywatch.definitions.registry import Ints, Values, define, require

INTEGER_MEAN = "For integers: a sum or count outside the type, and how a negative mean is rounded"


def _axes(x: Values, axis: Ints | None) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else positive_axes(axis, x.ndim)


@define("relax.sum", leaves_open=OVERFLOW)
def total(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the sum."""
    return arithmetic(lambda x: x.sum(_axes(x, axis), keepdims=bool(keepdims)), x)


@define("relax.prod", leaves_open=OVERFLOW)
def product(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the product."""
    if x.dtype == bool:
        return x.all(_axes(x, axis), keepdims=bool(keepdims))
    return arithmetic(lambda x: x.prod(_axes(x, axis), keepdims=bool(keepdims)), x)


@define("relax.max", leaves_open="No elements, or only -inf")
def largest(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the largest element."""
    result = x.max(_axes(x, axis), keepdims=bool(keepdims))
    return leave_open(result, result == -np.inf)


@define("relax.min", leaves_open="No elements, or only inf")
def smallest(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the smallest element."""
    result = x.min(_axes(x, axis), keepdims=bool(keepdims))
    return leave_open(result, result == np.inf)


def average(add_up: Callable[[Values], Values], x: Values, count: Values) -> Values:
    """Return the sums that `add_up` makes of `x`, each divided by its count."""
    if has_floats(x):
        return add_up(x) / np.asarray(count, x.dtype)
    limits = np.iinfo(x.dtype)
    sums, estimate = add_up(x.astype(np.int64)), add_up(x.astype(np.float64))
    quotient, rest = np.divmod(sums, np.maximum(count, 1))
    does_not_fit = (estimate < limits.min) | (estimate >= min(limits.max + 1, 2**63))
    is_open = does_not_fit | (count == 0) | (count > limits.max) | ((sums < 0) & (rest != 0))
    return leave_open(np.asarray(quotient).astype(x.dtype), is_open)


@define("relax.mean", leaves_open=INTEGER_MEAN)
def mean(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the mean."""
    axes = _axes(x, axis)
    count = math.prod(x.shape[each] for each in axes)
    return average(lambda x: x.sum(axes, keepdims=bool(keepdims)), x, count)


@define("relax.variance")
def variance(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the mean squared distance from the mean."""
    require_floats(x)
    return mean(np.square(x - mean(x, axis=axis, keepdims=True)), axis=axis, keepdims=keepdims)


@define("relax.std")
def deviation(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the square root of the variance."""
    return np.sqrt(variance(x, axis=axis, keepdims=keepdims))


def _position(
    find: Values, extreme: Values, x: Values, *, axis: int | None, keepdims: bool
) -> Values:
    axes = None if axis is None else (axis,)
    best = extreme(x, axis=axes, keepdims=True)
    # No element equals a NaN, or an extreme that is itself open.
    holders = (x == np.ma.getdata(best)) & ~np.ma.getmaskarray(best)
    is_open = holders.sum(axes, keepdims=bool(keepdims)) != 1
    return leave_open(find(x, axis, keepdims=bool(keepdims)), is_open)


_TIES = "Ties; a row that has NaN"
define("relax.argmax", leaves_open=_TIES, only_ties=True)(partial(_position, np.argmax, largest))
define("relax.argmin", leaves_open=_TIES, only_ties=True)(partial(_position, np.argmin, smallest))


@define("relax.collapse_sum_to", leaves_open=OVERFLOW)
def collapse_sum_to(x: Values, shape: Ints) -> Values:
    """Return the sum over the axes along which `shape` is broadcast to that of `x`."""
    require(np.broadcast_shapes(tuple(shape), x.shape) == x.shape, "a shape that is not broadcast")
    sizes = (1,) * (x.ndim - len(shape)) + tuple(shape)
    axes = [axis for axis, size in enumerate(sizes) if size == 1]
    return total(x, axis=axes, keepdims=True).reshape(shape)


@define("relax.collapse_sum_like", leaves_open=OVERFLOW)
def collapse_sum_like(x: Values, target: Values) -> Values:
    """Return `collapse_sum_to` the shape of a tensor."""
    return collapse_sum_to(x, target.shape)


def scan(
    function: Values,
    x: Values,
    *,
    axis: int | None,
    dtype: str | None = None,
    exclusive: bool | None = False,
    working: str,
) -> Values:
    """Return the running result of `np.add` or `np.multiply`, with or without each element."""
    if axis is None:
        x, axis = x.reshape(-1), 0
    if dtype and is_float(dtype):
        x = x.astype(working, copy=False)
    else:
        require(not (dtype and has_floats(x)), "floats with an integer dtype")

    def accumulate(x: Values) -> Values:
        rows = np.moveaxis(x, axis, 0)
        if exclusive:
            rows = np.concatenate([np.full_like(rows[:1], function.identity), rows[:-1]])
        return np.moveaxis(function.accumulate(rows), 0, axis)

    return arithmetic(accumulate, x, dtype=None if has_floats(x) else dtype)


define("relax.cumsum", leaves_open=OVERFLOW)(partial(scan, np.add))
define("relax.cumprod", leaves_open=OVERFLOW)(partial(scan, np.multiply))
