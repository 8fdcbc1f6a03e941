"""Measures the difference between two tensors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from relaywatch.data.dtypes import epsilon, is_float
from relaywatch.data.tensors import Array

_SCALE_SAMPLE = 65_536


@dataclass(frozen=True)
class Distance:
    """The root mean square (`typical`) and the maximum (`worst`) of the scaled element errors.

    The first alone would hide one bad border tile. `a <= b` holds if it does for both, and `a | b`
    takes the larger of each.
    """

    typical: float = 0.0
    worst: float = 0.0

    def __le__(self, other: Distance) -> bool:
        return self.typical <= other.typical and self.worst <= other.worst

    def __or__(self, other: Distance) -> Distance:
        return Distance(max(self.typical, other.typical), max(self.worst, other.worst))

    def __mul__(self, factor: float) -> Distance:
        return Distance(self.typical * factor, self.worst * factor)


def floor(dtype: str | None) -> Distance:
    """Return the distance that always counts as rounding in `dtype`. It is zero for integers."""
    if dtype is None or not is_float(dtype):
        return Distance()
    unit = epsilon(dtype)
    # float32 and float64 get room for long sums. 16 units of a narrow type would hide any bug.
    return Distance(16 * unit, 128 * unit) if unit < 1e-6 else Distance(unit, 4 * unit)


def as_numbers(array: Array) -> Array:
    """Return the array as float64."""
    with np.errstate(invalid="ignore"):  # poison can be a signalling NaN
        return array.astype(np.float64, copy=False)


def classes(array: Array) -> Array:
    """Return each element's class: 0 for finite, 1 for NaN, 2 for +inf and 3 for -inf."""
    values = as_numbers(array)
    return np.asarray(np.isnan(values) + 2 * np.isposinf(values) + 3 * np.isneginf(values))


def differs(first: Array, second: Array) -> Array:
    """Return a mask of the elements that differ. NaN equals NaN, and -0 equals 0."""
    if not is_float(first.dtype.name) and not is_float(second.dtype.name):
        # A poisoned byte is neither false nor true, which only its bits can show.
        first, second = (a.view(np.uint8) if a.dtype == bool else a for a in (first, second))
        return np.asarray(first != second)
    a, b = as_numbers(first), as_numbers(second)
    return np.asarray((a != b) & ~(np.isnan(a) & np.isnan(b)))


def scale_of(values: Array) -> float:
    """Return the size of an ordinary element, ignoring sentinels such as a -1e9 attention mask."""
    sample = np.abs(values.reshape(-1))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    if not sample.size:
        return 0.0
    peak = float(sample.max())
    rms = peak * float(np.sqrt(np.mean(np.square(sample / peak))))
    if rms <= 1:
        return rms
    quartile = float(np.quantile(sample[:: 1 + sample.size // _SCALE_SAMPLE], 0.25))
    return min(rms, max(1.0, 100 * quartile))


def scaled_errors(got: Array, want: Array) -> Array:
    """Return each element's error, divided by its own size plus the tensor's `scale_of`.

    The error is zero where either side is not finite.
    """
    a, b = as_numbers(got), as_numbers(want)
    with np.errstate(all="ignore"):
        errors = np.abs(a - b) / (np.abs(b) + (scale_of(b) or scale_of(a) or 1.0))
    return np.where(np.isfinite(a) & np.isfinite(b), np.minimum(errors, 1e100), 0.0)


def distance(got: Array, want: Array) -> Distance:
    """Return how far `got` is from `want`, over the elements that are finite in both."""
    errors = scaled_errors(got, want)
    if not errors.size:
        return Distance()
    return Distance(float(np.sqrt(np.mean(np.square(errors)))), float(errors.max()))


def relative_l2(got: Array, want: Array) -> float | None:
    """Return |got - want| / |want| over the elements finite in both, or None if it is undefined."""
    a, b = as_numbers(got), as_numbers(want)
    both = np.isfinite(a) & np.isfinite(b)
    a, b = a[both], b[both]
    peak = float(np.abs(b).max(initial=0.0))
    if not peak:
        return 0.0 if both.any() and not a.any() else None
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(a / peak - b / peak) / np.linalg.norm(b / peak))
