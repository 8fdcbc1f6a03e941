"""The changes that recipes make to one parameter."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array
from relaywatch.inputs.search.recipe import Change, Operand


def of_numbers(change: Callable[[Array, Operand], Array], *, any_sign: bool = False) -> Change:
    """Return a change of floats and integers, given one of their values in float64.

    It leaves indices alone. What must be positive stays so, unless `any_sign`.
    """

    def changed(operand: Operand) -> Array | None:
        ordinary = operand.ordinary
        if ordinary.dtype == bool or operand.constraint.below is not None:
            return None
        values = np.asarray(change(ordinary.astype(np.float64), operand))
        if not is_float(ordinary.dtype.name):
            limits = np.iinfo(ordinary.dtype)
            values = np.clip(np.rint(values), limits.min, np.nextafter(limits.max + 1.0, 0))
        if operand.constraint.positive and not any_sign:
            values = np.where(values == 0, ordinary.astype(np.float64), np.abs(values))
        return values

    return changed


def of_floats(change: Change) -> Change:
    """Return the same change, for floats only."""
    return lambda operand: change(operand) if is_float(operand.ordinary.dtype.name) else None


def scaled(factor: float) -> Change:
    """Multiply floats."""
    return of_floats(of_numbers(lambda values, _: values * factor))


def filled(value: float, *, any_sign: bool = False) -> Change:
    """Give every element one value. A mask becomes all true, or all false for zero."""
    numbers = of_numbers(lambda values, _: np.full(values.shape, value), any_sign=any_sign)

    def changed(operand: Operand) -> Array | None:
        is_mask = operand.ordinary.dtype == bool and not operand.is_flag
        return np.full(operand.ordinary.shape, value != 0) if is_mask else numbers(operand)

    return changed


def zero_rows(operand: Operand) -> Array | None:
    """Set the first item of the batch, and a third of the other rows, to zero or false."""
    ordinary, constraint = operand.ordinary, operand.constraint
    if ordinary.ndim < 2 or constraint.positive or constraint.below is not None:
        return None
    is_zero = operand.random.random((*ordinary.shape[:-1], 1)) < 1 / 3
    is_zero[0] |= len(ordinary) > 1
    return np.where(is_zero, np.zeros_like(ordinary), ordinary)


def placed(
    values: Sequence[float], operand: Operand, part: int = 0, share: float = 1.0
) -> tuple[Array, Array]:
    """Return a mask of about `share` of the elements, and one of `values` for each element.

    If there are too few elements for all the values, `part` chooses which.
    """
    size, random = operand.ordinary.size, operand.random
    count = max(1, round(size * share))
    picks = np.resize(np.roll(np.arange(len(values)), -part * count), size)
    order = random.permutation(size).reshape(operand.ordinary.shape)
    return np.asarray(order < count), np.asarray(picks[order])


def sprinkled(
    values: Sequence[float], part: int = 0, share: float = 1.0, *, any_sign: bool = False
) -> Change:
    """Put the values at random places."""

    def change(ordinary: Array, operand: Operand) -> Array:
        is_chosen, picks = placed(values, operand, part, share)
        return np.where(is_chosen, np.array(values, np.float64)[picks], ordinary)

    return of_numbers(change, any_sign=any_sign)


def integers(values: Callable[[int, int], Sequence[int]], part: int, share: float) -> Change:
    """Put integers at random places, exactly. `values` takes the limits of the parameter's type."""

    def change(operand: Operand) -> Array | None:
        ordinary, constraint = operand.ordinary, operand.constraint
        if ordinary.dtype.kind not in "iu" or constraint.below is not None:
            return None
        limits = np.iinfo(ordinary.dtype)
        low, high = 1 if constraint.positive else int(limits.min), int(limits.max)
        if not (fitting := [value for value in values(low, high) if low <= value <= high]):
            return None
        is_chosen, picks = placed(fitting, operand, part, share)
        return np.where(is_chosen, np.array(fitting, ordinary.dtype)[picks], ordinary)

    return change


def indices(values: Callable[[int], Sequence[int]]) -> Change:
    """Put other indices at random places. `values` takes the length of the axis."""

    def change(operand: Operand) -> Array | None:
        ordinary, length = operand.ordinary, operand.constraint.below
        if length is None or ordinary.dtype.kind not in "iu":
            return None
        limits = np.iinfo(ordinary.dtype)
        fitting = [value for value in values(length) if limits.min <= value <= limits.max]
        return np.array(fitting)[placed(fitting, operand)[1]] if fitting else None

    return change


def flags(combination: int) -> Change:
    """Set each flag to one bit of a number."""

    def change(operand: Operand) -> Array | None:
        is_set = bool(combination >> operand.number & 1)
        return np.full(operand.ordinary.shape, is_set) if operand.is_flag else None

    return change
