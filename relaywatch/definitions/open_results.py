"""Marks the elements of a result that an operator's documentation leaves open."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.definitions.registry import Values, require

OVERFLOW = "Signed overflow"
# How many roundings may lie between an argument and a step, such as `floor`, that follows them.
ROUNDINGS = 4


def leave_open(values: Values, where: Values) -> Values:
    """Return `values` with more elements masked. `where` is broadcast to their shape."""
    if not np.any(where):
        return values
    mask = np.ma.getmaskarray(values) | np.broadcast_to(where, np.shape(values))
    return np.ma.masked_array(np.ma.getdata(values), mask)


def has_floats(values: Values) -> bool:
    """Whether the elements are floats, of any width."""
    return is_float(np.asarray(values).dtype.name)


def require_floats(*tensors: Values) -> None:
    """Raise `NoDefinition` for integers, where an operator is described only for floats."""
    require(all(map(has_floats, tensors)), "integers")


def is_near_integer(values: Values, resolution: float, size: Values = None) -> Values:
    """Return where rounding could move a value across an integer.

    `size` is the magnitude of the terms that it was computed from, by default its own.
    """
    size = np.abs(values) if size is None else size
    return np.abs(values - np.rint(values)) <= ROUNDINGS * resolution * size


def arithmetic(function: Callable[..., Values], *operands: Values, dtype: Any = None) -> Values:
    """Apply a function made of sums and products. Unsigned results wrap, and signed ones are open.

    `dtype` is the type of an integer result, by default that of the first operand.
    """
    kind = np.dtype(dtype or operands[0].dtype)
    if kind.kind not in "iub":
        return function(*operands)
    require(kind.kind != "b", "booleans")
    wrapped = np.asarray(function(*(each.astype(np.int64) for each in operands))).astype(kind)
    if kind.kind == "u":
        return wrapped
    return unless_overflowed(wrapped, function(*(each.astype(np.float64) for each in operands)))


def unless_overflowed(wrapped: Values, estimate: Values) -> Values:
    """Leave signed integers open where they have wrapped, given roughly their true values."""
    if wrapped.dtype.kind != "i":
        return wrapped
    return leave_open(wrapped, ~(np.abs(estimate - wrapped) < 2.0 ** (8 * wrapped.itemsize - 1)))
