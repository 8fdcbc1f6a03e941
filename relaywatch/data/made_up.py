"""Makes up the results of a call that cannot be run, so that the rest can be checked."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array


def make_up(inputs: Sequence[Array], results: Sequence[Array]) -> None:
    """Fill the results with values that are continuous in the inputs, so a wrong input shows."""
    for result in results:
        mixed = sum((_folded(a, result.size) / (2 + n) for n, a in enumerate(inputs)), 0.25)
        flat = np.broadcast_to(mixed if is_float(result.dtype.name) else 0, result.size)
        result[...] = flat.reshape(result.shape)


def _folded(array: Array, size: int) -> Array:
    """A vector of `size`, to which every element of the array adds."""
    rows = max(1, -(-array.size // max(1, size)))
    with np.errstate(all="ignore"):
        folded: Array = np.resize(array.astype(np.float64), (rows, size)).sum(axis=0) / rows**0.5
    return folded
