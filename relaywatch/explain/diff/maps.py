"""Summarises where a tensor's wrong elements lie, in bins that are coarse enough to draw."""

from __future__ import annotations

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.results import ErrorMap

_AXIS_BINS = 64
_PLANE_BINS = 32


def error_map(name: str, wrong: Array) -> ErrorMap | None:
    """Return the map of a boolean mask, or None if it is all false or has under two elements.

    The map's plane covers the last two axes that are longer than 1.
    """
    if wrong.size < 2 or not wrong.any():
        return None
    axes = tuple(tuple(_percent(wrong, (axis,), _AXIS_BINS).tolist()) for axis in range(wrong.ndim))
    long = tuple(axis for axis, length in enumerate(wrong.shape) if length > 1)[-2:]
    if len(long) < 2:
        return ErrorMap(name, wrong.shape, axes)
    plane = tuple(map(tuple, _percent(wrong, long, _PLANE_BINS).tolist()))
    return ErrorMap(name, wrong.shape, axes, long, plane)


def _percent(wrong: Array, kept: tuple[int, ...], bins: int) -> Array:
    """Return each bin's percentage of wrong elements, rounded up so that a single one shows."""
    counts = wrong.sum(axis=tuple(axis for axis in range(wrong.ndim) if axis not in kept))
    totals = np.full(counts.shape, wrong.size // counts.size)
    for axis, length in enumerate(counts.shape):
        starts = np.arange(min(bins, length)) * length // min(bins, length)
        counts, totals = (np.add.reduceat(array, starts, axis) for array in (counts, totals))
    return np.asarray(-(-100 * counts // totals))
