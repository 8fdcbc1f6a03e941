"""Tells whether the errors of a quantised tensor go one way, as those of truncation do.

Right runtimes also disagree one way, but on fewer elements. Another rule for ties, or the two
roundings of a fixed-point multiplication, moves at most a quarter of them. Truncation moves half.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array

_RIGHT_SHARE = 1 / 4
_CLEAR_SHARE = 1 / 3  # enough in a tensor that is too small to show less
_LEAST_AGREEMENT = 0.8  # errors that later layers have amplified go both ways
_CHANCE = 1e-4  # that a tensor of independent errors with no direction passes the sign test
_GRID_ERROR = 0.05  # in steps


@dataclass(frozen=True)
class Bias:
    """A direction, such as `towards zero`, and a mask of the elements that are off in it."""

    direction: str
    elements: Array


def find_bias(got: Array, want: Array) -> Bias | None:
    """Return the bias of `got`, or None. Floats can have one only if they are dequantised."""
    if (steps := _in_steps(got, want)) is None:
        return None
    (after, before), step = steps
    errors, middle = np.sign(after - before), (after + before) / 2
    # Rounding cannot move a value that was clamped, so those say nothing.
    is_clamped = (errors == 0) & ((before == before.min()) | (before == before.max()))
    count = int(np.count_nonzero(~is_clamped))
    noise = math.sqrt(_RIGHT_SHARE * (1 - _RIGHT_SHARE) / max(count, 1))
    least = count * min(_CLEAR_SHARE, _RIGHT_SHARE + 4 * noise)
    if np.count_nonzero(errors) <= least:
        return None
    for direction, signs, tries in _directions(errors, middle, step):
        along, against = np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)
        if along - against > least and along >= _LEAST_AGREEMENT * (along + against):
            distinct = _without_copies(np.stack([signs, before], axis=-1))[..., 0]
            if _sign_test(distinct) * tries < _CHANCE:
                return Bias(direction, signs > 0)
    return None


def _in_steps(got: Array, want: Array) -> tuple[Array, float] | None:
    """Return both tensors as whole steps, and the step. None if they are not on one grid."""
    if got.shape != want.shape or not got.size or bool in (got.dtype, want.dtype):
        return None
    both = np.stack([got.astype(np.float64), want.astype(np.float64)])
    if not is_float(want.dtype.name):
        return both, 1.0
    if not np.isfinite(both).all():
        return None
    gaps = np.abs(both[0] - both[1])
    gaps = gaps[gaps > 1e-6 * np.abs(both).max()]
    if not gaps.size:
        return None
    step = float(gaps[gaps < 1.5 * gaps.min()].mean())
    whole = np.rint(both / step)
    return (whole, step) if np.abs(both / step - whole).max() < _GRID_ERROR else None


def _directions(errors: Array, middle: Array, step: float) -> Iterator[tuple[str, Array, int]]:
    """Yield each direction, the errors' signs along it, and the number of tests it is one of."""
    outwards = errors * np.sign(middle)
    yield "towards zero", -outwards, 8
    yield "away from zero", outwards, 8
    yield "upwards", errors, 8
    yield "downwards", -errors, 8
    # A zero point moves the integers' zero, to a place that the tensor does not record.
    places, where = np.unique(middle[errors != 0], return_inverse=True)
    below = np.cumsum(np.bincount(where, errors[errors != 0]))
    inwards = 2 * below - below[-1]
    for word, sign in (("towards", 1), ("away from", -1)):
        centre = places[np.argmax(sign * inwards)] + 0.25
        signs = sign * errors * np.sign(centre - middle)
        yield f"{word} about {round(centre) * step:.3g}", signs, 4 * len(places)


def _without_copies(pairs: Array) -> Array:
    """Keep one of each repeated slice, since upsampling and broadcasting copy an error."""
    for axis in range(pairs.ndim - 1):
        pairs = np.unique(pairs, axis=axis)
    return pairs


def _sign_test(signs: Array) -> float:
    """Return the chance that a fair coin gives at least this many positive signs."""
    from scipy.special import bdtrc  # slow to import, and seldom needed

    along, count = np.count_nonzero(signs > 0), np.count_nonzero(signs)
    return float(bdtrc(along - 1, count, 0.5))
