"""Repairs the target shape of a reshape, after its input has been resized."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np


def fitted_shape(shape: Sequence[int], count: int, sizes: Mapping[int, int]) -> list[int]:
    """Return the target shape of a reshape whose input now has `count` elements.

    `sizes` maps old dimensions to new ones. If no guess fits, the shape is unchanged.
    """
    shape = list(shape)
    if min(shape, default=0) <= 0 or np.prod(shape) == count:
        return shape
    tries = [[sizes.get(size, size) for size in shape]]
    tries += [[*shape[:i], sizes.get(size, size), *shape[i + 1 :]] for i, size in enumerate(shape)]
    for base in (tries[0], shape):
        for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
            others = int(np.prod(base)) // base[axis]
            tries.append([*base[:axis], count // others, *base[axis + 1 :]])
    return next((new for new in tries if np.prod(new) == count), shape)
