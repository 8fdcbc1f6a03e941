"""Operators that sort or search."""

from __future__ import annotations

import numpy as np

from relaywatch.definitions import index_limits
from relaywatch.definitions.indexing import take
from relaywatch.definitions.open_results import ROUNDINGS, leave_open
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of

_TIES = "The indices of ties; a row that has NaN"


def ranked(x: Values, axis: int, descending: bool) -> tuple[Values, Values]:
    """Return the sorted values, and their indices, which are open among equal values."""
    rows = np.moveaxis(x, axis, -1)
    order = np.argsort(rows, kind="stable")[..., :: -1 if descending else 1]
    values = np.take_along_axis(rows, order, -1)
    has_nan = np.isnan(rows).any(-1, keepdims=True)
    is_tied, equals_next = np.zeros(rows.shape, bool), values[..., 1:] == values[..., :-1]
    is_tied[..., 1:] |= equals_next
    is_tied[..., :-1] |= equals_next
    values, order = leave_open(values, has_nan), leave_open(order, has_nan | is_tied)
    return np.moveaxis(values, -1, axis), np.moveaxis(order, -1, axis)


@define("relax.sort", leaves_open="A row that has NaN")
def sort(x: Values, *, axis: int, descending: bool) -> Values:
    """Return the values in order."""
    return ranked(x, axis, descending)[0]


@define("relax.argsort", leaves_open=_TIES, only_ties=True)
def argsort(x: Values, *, axis: int, descending: bool, dtype: str | None) -> Values:
    """Return the indices that put the values in order."""
    return ranked(x, axis, descending)[1].astype(dtype or "int32")


@define("relax.topk", leaves_open=_TIES, only_ties=True)
def topk(
    x: Values, *, k: int, axis: int, ret_type: str, largest: bool, dtype: str | None
) -> Values:
    """Return the `k` largest or smallest values in order, their indices, or both."""
    require_one_of("ret_type", ret_type, "both", "values", "indices")
    require(k <= x.shape[axis], "a k that is larger than the axis")
    first = np.arange(k if k >= 1 else x.shape[axis])
    values, indices = (each.take(first, axis) for each in ranked(x, axis, largest))
    indices = indices.astype(dtype or "int32")
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]


@define("relax.median", leaves_open=f"{_TIES}; several axes", only_ties=True)
def median(x: Values, *, axis: Ints | None, keepdims: bool) -> Values:
    """Return the median, and along one axis its index. Of two it is the lower, as in PyTorch."""
    if axis is None:
        value = ranked(x.reshape(-1), 0, False)[0][(x.size - 1) // 2 :][:1]
        return value.reshape((1,) * x.ndim if keepdims else ())
    require(len(axis) == 1, "several axes, or none")
    middle = [(x.shape[axis[0]] - 1) // 2]
    results = (each.take(middle, axis[0]) for each in ranked(x, axis[0], False))
    return tuple(each if keepdims else each.squeeze(axis[0]) for each in results)


@define("relax.bucketize", leaves_open="NaN; boundaries that do not increase")
def bucketize(x: Values, boundaries: Values, *, out_int32: bool, right: bool) -> Values:
    """Return the index of each value's bucket, as in PyTorch."""
    increases = (boundaries[1:] > boundaries[:-1]).all() and not np.isnan(boundaries).any()
    require(increases, "boundaries that do not increase")
    buckets = np.searchsorted(boundaries, x, "right" if right else "left")
    return leave_open(buckets.astype(np.int32 if out_int32 else np.int64), np.isnan(x))


@define("relax.unique", leaves_open="A tensor that has NaN")
def unique(
    x: Values,
    is_sorted: bool,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
    axis: int | None = None,
) -> list[Values]:
    """Return the distinct values, sorted or as they first appear, as in ONNX."""
    require(not np.isnan(x).any(), "NaN")
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if is_sorted else np.argsort(first)
    others = (first[order], np.argsort(order)[inverse.reshape(-1)], counts[order])
    wanted = zip(others, (return_index, return_inverse, return_counts), strict=True)
    return [values.take(order, axis), *(each for each, is_wanted in wanted if is_wanted)]


@define("relax.nonzero")
def nonzero(x: Values) -> Values:
    """Return the indices of the elements that are not zero, with a row for each axis."""
    return np.stack(np.atleast_1d(x).nonzero())


@define(
    "relax.multinomial_from_uniform",
    leaves_open="A sample within rounding of a boundary; a row that is not a distribution",
    indices=index_limits.rows,
)
def multinomial_from_uniform(
    probabilities: Values, samples: Values, rows: Values, *, dtype: str, resolution: float
) -> Values:
    """Return, for each sample, the first index at which its row's running sum exceeds it."""
    chosen = np.ma.filled(take(probabilities, rows[:, 0], axis=0), np.nan)
    sums = np.cumsum(chosen, -1, np.float64)
    slack = ROUNDINGS * resolution * np.sqrt(sums.shape[1])
    is_valid = (chosen >= 0).all(-1, keepdims=True) & (np.abs(sums[:, -1:] - 1) <= slack)
    is_clear = (np.abs(sums - samples) > slack).all(-1, keepdims=True)
    is_defined = is_valid & is_clear & (samples > 0) & (samples < 1)
    return leave_open((sums <= samples).sum(-1, keepdims=True).astype(dtype), ~is_defined)
