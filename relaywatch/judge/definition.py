"""Judges what TVM's lowering of an operator gives against what its definition gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array
from relaywatch.judge.distance import as_numbers, classes, distance, floor
from relaywatch.judge.rule import APPROXIMATION_MARGIN, Precision, Ruling, Widened, rule
from relaywatch.results import Status

_CANCELLED = floor("float64").worst


@dataclass(frozen=True)
class Exact:
    """Both sides in float64, and the precision of the kernels that the lowering called."""

    defined: Array
    lowered: Array | None  # None if no kernel could be widened
    is_complete: bool
    precision: Precision
    # The definition on perturbed float64 arguments, since no wider type shows how much they cancel.
    perturbed: Sequence[Array] = ()


def rule_on_lowering(lowered: Array, defined: Array, exact: Callable[[], Exact]) -> Ruling:
    """Return the ruling on one result of an operator. Masked elements of `defined` are open.

    `exact` runs both sides again, and is called only if they are not plainly the same.
    """
    is_open, want = np.ma.getmask(defined), np.ma.getdata(defined)
    if is_open is not np.ma.nomask:
        want = np.where(is_open, lowered, want)
    if np.array_equal(lowered, want) or _is_close(lowered, want):
        return Ruling(Status.ROUNDING)
    wide = exact()
    undefined = np.ma.getmaskarray(defined) | np.ma.getmaskarray(wide.defined)
    undefined |= _is_lost_in_float64(lowered, want)
    truth = np.ma.getdata(wide.defined)
    evidence = _Evidence(undefined, truth, wide.lowered, wide.is_complete, truth, wide.perturbed)
    ruling = rule(want, lowered, wide.precision, evidence)
    if ruling.status is Status.DRIFT and wide.lowered is not None:
        # A literal such as 1/3 stays rounded in float64, and a formula that amplifies the rounding
        # of its results amplifies that too. So the lowering's own rounding error counts as well.
        evidence = replace(evidence, before=wide.lowered, after=truth, truth=None)
        if not rule(lowered, want, wide.precision, evidence).status.is_wrong:
            return Ruling(Status.ROUNDING)
    return ruling


def _is_close(lowered: Array, want: Array) -> bool:
    """Whether they are within the floor that holds for code which cannot be run in float64."""
    dtype = lowered.dtype.name
    if not is_float(dtype):
        return False
    is_finite = np.isfinite(lowered).all() and np.isfinite(want).all()
    if not (is_finite or np.array_equal(classes(lowered), classes(want))):
        return False
    least = floor("float64" if dtype == "float64" else "float32") * APPROXIMATION_MARGIN
    return distance(lowered, want) <= least | floor(dtype)


def _is_lost_in_float64(lowered: Array, want: Array) -> Array:
    """The zeros that cancellation leaves even in float64, as in `1 + erf(x)` far below zero."""
    return np.asarray((as_numbers(lowered) == 0) & (np.abs(as_numbers(want)) < _CANCELLED))


@dataclass(frozen=True)
class _Evidence:
    """Implements `rule.Evidence` with results that are already known."""

    open_elements: Array
    before: Array
    after: Array | None
    is_complete: bool
    truth: Array | None
    moved: Sequence[Array]

    def undefined(self) -> Array | None:
        return self.open_elements

    def widened(self) -> Widened | None:
        return None if self.after is None else Widened(self.before, self.after, self.is_complete)

    def exact_before(self) -> Array | None:
        return self.before

    def exact_original(self) -> Array | None:
        return self.truth

    def perturbed(self) -> Sequence[Array]:
        return self.moved

    def barely_perturbed(self) -> Sequence[Array]:
        return ()
