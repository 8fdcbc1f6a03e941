"""Finds the axis order under which two tensors in different layouts hold the same values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, permutations
from operator import mul

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.judge.distance import as_numbers

_SAMPLES = 256
_HIGHEST_PERMUTED_RANK = 5
Axes = tuple[int, ...]


@dataclass(frozen=True)
class Alignment:
    """Two permutations that give a source and a target tensor the same flat order.

    That is, `source.transpose(source_axes)` and `target.transpose(target_axes)` correspond element
    by element.
    """

    source_axes: Axes
    target_axes: Axes

    @property
    def keeps_order(self) -> bool:
        """Whether the two tensors already have the same flat order."""
        return all(list(axes) == sorted(axes) for axes in (self.source_axes, self.target_axes))

    def apply(self, source: Array, shape: tuple[int, ...]) -> Array:
        """Return `source` in the layout of a target of this shape."""
        moved = source.transpose(self.source_axes).reshape([shape[a] for a in self.target_axes])
        return moved.transpose(np.argsort(self.target_axes))


def align(source: Array, target: Array) -> Alignment:
    """Return the likeliest alignment, judged on a sample. The sizes must be equal."""
    positions = np.random.default_rng(0).integers(0, max(source.size, 1), _SAMPLES)
    best, least = Alignment(_natural(source.shape), _natural(target.shape)), math.inf
    if source.size <= 1:
        return best
    for candidate in _candidates(source.shape, target.shape):
        a = _sample(source, candidate.source_axes, positions)
        b = _sample(target, candidate.target_axes, positions)
        error = 1 - _correlation(a, b)
        if error < least / 2:  # the plainer arrangements come first, and win near ties
            best, least = candidate, error
        if least < 1e-4:
            break
    return best


def _correlation(a: Array, b: Array) -> float:
    """Return the rank correlation, which neither a wrong scale nor an outlier disturbs."""
    first, second = (np.searchsorted(np.sort(side), side).astype(np.float64) for side in (a, b))
    first, second = first - first.mean(), second - second.mean()
    spread = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / spread) if spread else 0.0


def _natural(shape: tuple[int, ...]) -> Axes:
    return tuple(range(len(shape)))


def _sample(array: Array, axes: Axes, positions: Array) -> Array:
    view = array.transpose(axes)
    return as_numbers(view[np.unravel_index(positions, view.shape)])


def _candidates(source: tuple[int, ...], target: tuple[int, ...]) -> Iterator[Alignment]:
    yield Alignment(_natural(source), _natural(target))
    source_orders = list(_unblockings(source))
    if len(source) <= _HIGHEST_PERMUTED_RANK:
        source_orders = list(dict.fromkeys([*source_orders, *permutations(_natural(source))]))
    for target_axes in _unblockings(target) if len(target) > 2 else [_natural(target)]:
        wanted = _boundaries(target, target_axes)
        for source_axes in source_orders:
            have = _boundaries(source, source_axes)
            is_reblocked = len(source) == len(target) > 4 and len(have ^ wanted) <= 4
            if have <= wanted or wanted <= have or is_reblocked:
                yield Alignment(source_axes, target_axes)


def _boundaries(shape: tuple[int, ...], axes: Axes) -> set[int]:
    """Return the running products of the permuted shape.

    Two shapes split one flat order compatibly if one has all the other's products.
    """
    return set(accumulate((shape[axis] for axis in axes), mul)) - {1}


def _unblockings(shape: tuple[int, ...]) -> Iterator[Axes]:
    """Yield each way to move one or two trailing block axes behind an axis: NCHW4c to NC4cHW."""
    axes = _natural(shape)
    yield axes
    for place in range(1, len(axes) - 1):
        yield (*axes[:place], axes[-1], *axes[place:-1])
    if len(axes) >= 6:
        for first, second in permutations(axes[-2:]):
            yield (axes[0], first, axes[1], second, *axes[2:-2])
