"""Operators that read or write at indices which a tensor holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relaywatch.definitions.index_limits import along_axis, along_several_axes, sequence_lengths
from relaywatch.definitions.layouts import positive_axes
from relaywatch.definitions.open_results import arithmetic, leave_open
from relaywatch.definitions.registry import (
    Values,
    define,
    require,
    require_in_range,
    require_one_of,
)

_OUTSIDE = "An index that is negative or past the end"
_CLASH = "different updates of one element; signed overflow"
_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _integers(indices: Values) -> Values:
    indices = np.asarray(indices)
    require(indices.dtype.kind in "iu", "indices that are not integers")
    return indices.astype(np.int64, copy=False)


def _from_the_end(indices: Values, length: int) -> Values:
    indices = _integers(indices)
    return np.where(indices < 0, indices + length, indices)


def gather(x: Values, indices: Sequence[Values]) -> Values:
    """Return `x[indices]`, for its first axes. It is open where an index is outside its axis."""
    indices = np.broadcast_arrays(*map(_integers, indices))
    is_outside: Values = np.zeros(indices[0].shape, bool)
    for index, length in zip(indices, x.shape[: len(indices)], strict=True):
        is_outside |= (index < 0) | (index >= length)
    result = x[tuple(np.where(is_outside, 0, index) for index in indices)]
    return leave_open(result, is_outside.reshape(is_outside.shape + (1,) * (x.ndim - len(indices))))


def scatter(x: Values, indices: Sequence[Values], updates: Values, reduction: str) -> Values:
    """Return `x` with `updates` written or reduced into `x[indices]`, for its first axes."""
    require_one_of("reduction", reduction, "update", *_REDUCTIONS)
    places = tuple(map(_integers, indices))
    for index, length in zip(places, x.shape[: len(places)], strict=True):
        require_in_range(index, length)
    if reduction == "update":
        result, differs = x.copy(), np.zeros(x.shape, bool)
        result[places] = updates
        lost = result[places] != updates
        if lost.any():
            np.logical_or.at(differs, places, lost)
        return leave_open(result, differs)

    def reduced(x: Values, updates: Values) -> Values:
        result = x.copy()
        _REDUCTIONS[reduction].at(result, places, updates)
        return result

    return arithmetic(reduced, x, updates) if reduction in ("add", "mul") else reduced(x, updates)


@define(
    "relax.take",
    leaves_open=f"{_OUTSIDE}, unless it wraps or clips",
    converts=False,
    indices=along_axis(),
)
def take(x: Values, indices: Values, *, axis: int | None, mode: str = "fast") -> Values:
    """Return the slices of one axis at the indices."""
    require_one_of("mode", mode, "fast", "nan", "wrap", "clip")
    if axis is None:
        x, axis = x.reshape(-1), 0
    (axis,), indices = positive_axes((axis,), x.ndim), _integers(indices)
    length = x.shape[axis]
    result = np.take(x, indices % length if mode == "wrap" else indices, axis, mode="clip")
    is_outside = ((indices < 0) | (indices >= length)) & (mode in ("fast", "nan"))
    return leave_open(result, np.reshape(is_outside, indices.shape + (1,) * (x.ndim - axis - 1)))


@define("relax.grad.take_backward", leaves_open=_OUTSIDE, indices=along_axis(1, 2))
def take_backward(
    gradient: Values, x: Values, indices: Values, *, axis: int | None, mode: str = "fast"
) -> Values:
    """Return the gradient of `take` with respect to its data."""
    require_one_of("mode", mode, "fast", "")
    zeros = np.zeros(x.size if axis is None else x.shape, x.dtype)
    (axis,), count = positive_axes((axis or 0,), zeros.ndim), np.ndim(indices)
    updates = np.moveaxis(gradient, range(axis, axis + count), range(count))
    result = scatter(np.moveaxis(zeros, axis, 0), [indices], updates, "add")
    return np.moveaxis(result, 0, axis).reshape(x.shape)


def _with_own_positions(indices: Values, axis: int) -> list[Any]:
    """Return indices for every axis: these for one, and each element's position for the rest."""
    places: list[Any] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return places


@define("relax.gather_elements", leaves_open=_OUTSIDE, converts=False, indices=along_axis())
def gather_elements(x: Values, indices: Values, *, axis: int) -> Values:
    """Return one element for each index, which replaces its position along one axis."""
    return gather(x, _with_own_positions(indices, axis))


@define("relax.gather_nd", leaves_open=_OUTSIDE, converts=False, indices=along_several_axes)
def gather_nd(x: Values, indices: Values, *, batch_dims: int) -> Values:
    """Return the slices at the indices that lie along the last axis of `indices`."""
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return gather(x, [*batches, *np.moveaxis(indices, -1, 0)])


@define(
    "relax.index_tensor",
    leaves_open="An index outside its axis",
    converts=False,
    indices=along_several_axes,
)
def index_tensor(x: Values, indices: tuple[Values, ...]) -> Values:
    """Return `x[indices]`, as in NumPy."""
    return gather(x, list(map(_from_the_end, indices, x.shape)))


@define("relax.index_put", leaves_open=f"{_OUTSIDE}; {_CLASH}", indices=along_several_axes)
def index_put(x: Values, indices: Values, values: Values, *, accumulate: bool) -> Values:
    """Return `x` with values written, or added, at the indices."""
    indices = indices if isinstance(indices, tuple) else (indices,)
    require(len(indices) == x.ndim, "fewer indices than axes")
    return scatter(x, indices, values, "add" if accumulate else "update")


@define(
    "relax.scatter_elements",
    leaves_open=f"An index outside its axis; {_CLASH}; the mean reduction",
    indices=along_axis(),
)
def scatter_elements(
    x: Values, indices: Values, updates: Values, *, axis: int, reduction: str
) -> Values:
    """Return `x` updated at one place for each index, as in ONNX."""
    require(indices.shape == updates.shape, "indices and updates of different shapes")
    places = _with_own_positions(_from_the_end(indices, x.shape[axis]), axis)
    return scatter(x, places, updates, reduction)


@define("relax.scatter_nd", leaves_open=f"{_OUTSIDE}; {_CLASH}", indices=along_several_axes)
def scatter_nd(x: Values, indices: Values, updates: Values, *, reduction: str) -> Values:
    """Return `x` updated at the indices that lie along the last axis of `indices`."""
    return scatter(x, list(np.moveaxis(indices, -1, 0)), updates, reduction)


@define(
    "relax.reverse_sequence",
    leaves_open="A length that is negative or past the end",
    indices=sequence_lengths,
)
def reverse_sequence(x: Values, lengths: Values, *, seq_axis: int, batch_axis: int) -> Values:
    """Return each sequence with its first `lengths` elements reversed."""
    rows = np.moveaxis(x, (batch_axis, seq_axis), (0, 1))
    lengths, places = _integers(lengths)[:, None], np.arange(rows.shape[1])
    require_in_range(lengths, len(places) + 1)
    sources = np.where(places < lengths, lengths - 1 - places, places)
    result = rows[np.arange(len(rows))[:, None], sources]
    return np.moveaxis(result, (0, 1), (batch_axis, seq_axis))
