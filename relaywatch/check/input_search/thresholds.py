"""Finds by bisection the values at which a failure begins."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaywatch.data.dtypes import epsilon, is_float
from relaywatch.data.tensors import Array
from relaywatch.inputs.search.recipe import Candidate
from relaywatch.inputs.search.space import InputSpace
from relaywatch.judge.distance import as_numbers
from relaywatch.report.text.numbers import number

_STEPS = 8  # between the ordinary magnitude and a witness's
_TINY = 1e-30  # bisection is by order of magnitude, down to this
_CLOSE = 2.0**-10
_FURTHER = 16  # a failure that is still there this many times further out is taken not to end


def text(value: Any, digits: int = 6) -> str:
    """Format an element of a tensor."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(value).lower()
    return (
        number(float(value), digits) if math.isfinite(value) else str(value).replace("nan", "NaN")
    )


@dataclass(frozen=True)
class Interval:
    """The values strictly between `low` and `high`, or with `is_outside` those beyond them.

    If the two are equal, it is that value.
    """

    low: float
    high: float
    is_outside: bool = False

    def holds(self, values: Array) -> Array:
        """Return a mask of the values that lie in it."""
        values = as_numbers(values)
        if self.is_outside:
            return (values < self.low) | (values > self.high)
        if not self.low < self.high:
            return np.isnan(values) if math.isnan(self.low) else np.asarray(values == self.low)
        return (values > self.low) & (values < self.high)

    def __str__(self) -> str:
        low, high = text(self.low), text(self.high)
        if self.is_outside:
            return f"above {high} or below {low}"
        if not self.low < self.high:
            return f"exactly {low}" if math.isfinite(self.low) else low
        if math.inf in (-self.low, self.high):
            return f"above {low}" if self.high == math.inf else f"below {high}"
        if isinstance(self.low, int):  # "between" would be read as including the ends
            return f"from {text(self.low + 1)} to {text(self.high - 1)}"
        return f"between {low} and {high}"


def failing_interval(
    value: Any, ordinary: Any, fails: Callable[[Any], bool], constants: Sequence[float]
) -> Interval:
    """Return the values around `value` at which one element fails. At `ordinary` it does not.

    An end that is close to one of the program's `constants` is given as that.
    """
    kind = np.asarray(value).dtype
    line = (_Floats if is_float(kind.name) else _Integers)(kind, fails, constants)
    found, usual = line.plain(value), line.plain(ordinary)
    if not math.isfinite(found) or not any(map(line.fails, line.neighbours(found))):
        return Interval(found, found)
    near, is_above = line.end(usual, found), found > usual
    further = line.plain(usual + (found - usual) * _FURTHER)
    if further != found and not line.fails(further):
        return Interval(*sorted([near, line.end(further, found)]))
    opposite = line.plain(-2 * found)
    if opposite * found < 0 and (opposite < usual) == is_above and line.fails(opposite):
        low, high = sorted([near, line.end(usual, opposite)])
        return Interval(low, high, is_outside=True)
    return Interval(near, math.inf) if is_above else Interval(-math.inf, near)


class _Integers:
    def __init__(
        self, kind: np.dtype[Any], fails: Callable[[Any], bool], constants: Sequence[float]
    ) -> None:
        self._kind, self.fails, self._constants = kind, fails, constants

    def plain(self, value: Any) -> Any:
        if self._kind.kind == "b":
            return bool(value)
        limits = np.iinfo(self._kind)
        return min(max(int(value), int(limits.min)), int(limits.max))

    def neighbours(self, value: Any) -> set[Any]:
        return (
            set() if self._kind.kind == "b" else {self.plain(value + n) for n in (1, -1)} - {value}
        )

    def end(self, passing: Any, failing: Any) -> Any:
        """The last value that passes, on the way to one that fails."""
        while abs(failing - passing) > 1:
            middle = (passing + failing) // 2
            passing, failing = (passing, middle) if self.fails(middle) else (middle, failing)
        return passing


class _Floats(_Integers):
    def plain(self, value: Any) -> Any:
        with np.errstate(over="ignore"):
            fitted = float(np.array(value, np.float64).astype(self._kind))
        return (
            fitted if math.isfinite(fitted) or not math.isfinite(value) else self.plain(value / 2)
        )

    def neighbours(self, value: Any) -> set[Any]:
        step = abs(value) * max(_CLOSE, 2 * epsilon(self._kind.name)) or _TINY
        return {self.plain(value + n * step) for n in (1, -1)} - {value}

    def end(self, passing: Any, failing: Any) -> Any:
        while not math.isclose(passing, failing, rel_tol=_CLOSE, abs_tol=_TINY):
            logarithm = (math.asinh(passing / _TINY) + math.asinh(failing / _TINY)) / 2
            if (middle := self.plain(math.sinh(logarithm) * _TINY)) in (passing, failing):
                break
            passing, failing = (passing, middle) if self.fails(middle) else (middle, failing)
        named = (c for each in (0.0, *self._constants) for c in (each, -each or 0.0))
        close = (c for c in named if math.isclose(c, passing, rel_tol=0.01, abs_tol=4 * _TINY))
        return min(close, key=lambda c: abs(c - passing), default=float(f"{passing:.3g}"))


def least_extreme(
    space: InputSpace, witness: Candidate, fails: Callable[[Candidate], bool]
) -> tuple[Candidate, Candidate | None]:
    """Move a finite witness's floats towards their ordinary magnitudes, for as long as it fails.

    Returns the last candidate that fails, and the first that does not, if there is one.
    """

    def between(share: float) -> Candidate:
        moved = witness
        for at in witness.changed:
            far, near = (space.array(each, at) for each in (witness.inputs, witness.ordinary))
            if is_float(far.dtype.name):
                far, near = as_numbers(far), as_numbers(near)
                values = np.sign(far) * np.abs(far) ** share * np.abs(near) ** (1 - share)
                moved = space.changed(moved, at, np.where(far == near, near, values))
        return moved

    low, high, failing, passing = 0.0, 1.0, witness, None
    for _ in range(_STEPS):
        if fails(candidate := between(middle := (low + high) / 2)):
            high, failing = middle, candidate
        else:
            low, passing = middle, candidate
    return failing, passing
