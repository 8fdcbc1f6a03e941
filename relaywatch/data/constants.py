"""The constants of a program that say which values and sizes are worth trying."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from relaywatch.data.dtypes import is_float, numpy_dtype

_SHORT_INTEGERS = ("int8", "uint8", "int16", "uint16")


@dataclass(frozen=True)
class Constants:
    """Those of a graph, of a kernel, or of several."""

    values: frozenset[float] = frozenset()  # that data may be compared with, or divided by
    factors: frozenset[int] = frozenset()  # that a size may be compared with, or divided by
    extents: frozenset[int] = frozenset()  # of loops, vectors and threads
    tests_for_nan: bool = False

    def __or__(self, other: Constants) -> Constants:
        return Constants(
            self.values | other.values,
            self.factors | other.factors,
            self.extents | other.extents,
            self.tests_for_nan or other.tests_for_nan,
        )

    def __sub__(self, other: Constants) -> Constants:
        return Constants(
            self.values - other.values,
            self.factors - other.factors,
            self.extents - other.extents,
            self.tests_for_nan,
        )


def wrapping_points(source: str, target: str) -> set[int]:
    """Return the first integer that a cast to 8 or 16 bits does not keep."""
    is_narrowed = "int" in source and source != target and target in _SHORT_INTEGERS
    return {int(np.iinfo(target).max) + 1} if is_narrowed else set()


def cast_limits(source: str, target: str) -> set[float]:
    """Return the values at which a float stops fitting in the type that it is cast to."""
    try:
        kind = numpy_dtype(target)
    except TypeError:
        return set()
    if not is_float(source) or source == target or kind.kind == "b":
        return set()
    if not is_float(target):
        return {float(np.iinfo(kind).min), float(np.iinfo(kind).max)}
    return {float(ml_dtypes.finfo(kind).max)} if kind.itemsize < 4 else set()
