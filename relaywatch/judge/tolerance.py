"""The user's `rtol` and `atol`, which replace the automatic rule."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import as_numbers, differs
from relaywatch.judge.rule import Ruling
from relaywatch.results import Status


@dataclass(frozen=True)
class Tolerance:
    """An error bound. An element is within it when |got - want| <= atol + rtol * |want|."""

    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol={self.rtol:g}, atol={self.atol:g}"

    def exceeded(self, got: Array, want: Array) -> Array:
        """Return a mask of the elements that are outside the tolerance."""
        if not is_float(got.dtype.name) and self == Tolerance():
            return differs(got, want)  # float64 cannot hold every int64
        with np.errstate(all="ignore"):
            close = np.isclose(as_numbers(got), as_numbers(want), self.rtol, self.atol, True)
        return np.asarray(~close)

    def overrule(self, automatic: Ruling, before: Array, after: Array, original: Array) -> Ruling:
        """Return the ruling under this tolerance, given the automatic one.

        A step is a drift if it exceeds the tolerance by itself, or is the one that takes the error
        since the original over it. An automatic drift that is within the tolerance becomes lossy.
        """
        if automatic.status is Status.EXACT or before.shape != after.shape:
            return automatic
        defined = True if automatic.defined is None else automatic.defined
        wrong = self.exceeded(after, before) & defined
        note = f"over the budget of {self}"
        is_comparable = original.shape == after.shape
        if is_comparable and not wrong.any():
            was_within = not (self.exceeded(before, original) & defined).any()
            wrong = self.exceeded(after, original) & defined & was_within
            note = f"takes the error since the original over the budget of {self}"
        if wrong.any():
            return replace(automatic, status=Status.DRIFT, wrong=wrong, note=note)
        if automatic.status is Status.DRIFT:
            note = f"more than rounding, but within the budget of {self}"
            return replace(automatic, status=Status.LOSSY, note=note)
        return automatic
