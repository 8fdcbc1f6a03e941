"""Decides whether one tensor's change across one step is rounding or a bug.

docs/verdicts.md gives the reasons for the rule. `Evidence` costs executions, so it is asked for
only when the cheaper tests have failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array, describe_type
from relaywatch.judge.distance import (
    Distance,
    as_numbers,
    classes,
    differs,
    distance,
    floor,
    relative_l2,
    scaled_errors,
)
from relaywatch.results import FindingKind, Status

# A step may differ by this many times its predecessor's own rounding error, since two correct
# orders of summation have errors of similar size, but not the same errors.
NOISE_MARGIN = 6.0
LOSSY_MARGIN = 8.0  # a right step that is this many times less accurate is lossy
COLLAPSE = 1e-3  # a difference that shrinks by this factor in float64 was rounding
# Fast math and library functions are approximations, a few times coarser than one rounding.
APPROXIMATION_MARGIN = 4.0


@dataclass(frozen=True)
class Precision:
    """The float types that bound a step's rounding error, by name. None if there is none."""

    computed: str | None = None  # the narrowest that either side rounds results to
    new_constants: str | None = None  # the narrowest among constants that the step introduced
    has_rounded_constants: bool = False  # one of those is like 1/3, and not like 0.5


@dataclass(frozen=True)
class Widened:
    """The tensor before and after the step, both computed in float64.

    `is_complete` is false if some kernel had to keep its own precision.
    """

    before: Array
    after: Array
    is_complete: bool


class Evidence(Protocol):
    """Runs the snapshots again on request. Each method gives the tensor that is being judged."""

    def undefined(self) -> Array | None:
        """Return a mask of the elements that vary with uninitialised memory or between runs."""

    def widened(self) -> Widened | None:
        """Return both sides computed in float64, or None if they cannot be."""

    def exact_before(self) -> Array | None:
        """Return the float64 result of the last snapshot before the step that can be widened."""

    def exact_original(self) -> Array | None:
        """Return the float64 result of the original module, or None if it cannot be widened."""

    def perturbed(self) -> Sequence[Array]:
        """Return results from before the step, on inputs moved by a few units in the last place."""

    def barely_perturbed(self) -> Sequence[Array]:
        """Return the same in float64, where only an exact tie can fall the other way."""


@dataclass(frozen=True)
class Ruling:
    """The status of one tensor after one step, and the elements that it rests on."""

    status: Status
    wrong: Array | None = None  # which elements
    defined: Array | None = None  # which elements were compared, if not all
    rounding_l2: float | None = None
    note: str | None = None
    kind: FindingKind = FindingKind.WRONG_VALUES  # meaningful only for a drift


def rule(before: Array, after: Array, precision: Precision, evidence: Evidence) -> Ruling:
    """Return whether `after` is exact, rounding, lossy or a drift, compared with `before`."""
    if before.shape != after.shape:
        types = [describe_type(side.dtype.name, side.shape) for side in (before, after)]
        return Ruling(
            Status.DRIFT, note=f"was {types[0]}, is now {types[1]}", kind=FindingKind.WRONG_SHAPE
        )
    changed = differs(before, after)
    if not changed.any():
        return Ruling(Status.EXACT)
    if _is_under_the_floor(before, after, precision):
        return Ruling(Status.ROUNDING)
    undefined = evidence.undefined()
    defined = np.ones(before.shape, bool) if undefined is None else ~undefined
    if not (changed & defined).any():
        return Ruling(Status.EXACT, defined=defined)

    flipped = defined & (classes(before) != classes(after))
    if flipped.any():
        exact = evidence.exact_original()
        if exact is not None:
            flipped &= classes(after) != classes(exact)
        if flipped.any():
            wrong = flipped | (defined & _clearly_off(after, before, floor(precision.computed)))
            note = describe_class_change(after[flipped])
            return Ruling(Status.DRIFT, wrong, defined, note=note, kind=FindingKind.NOT_FINITE)
    if precision.computed is None:  # no arithmetic on floats, so nothing was rounded
        return Ruling(Status.DRIFT, changed & defined, defined)
    return _rule_on_finite(before, after, defined, precision, evidence)


def _is_under_the_floor(before: Array, after: Array, precision: Precision) -> bool:
    """Return whether the difference is small enough to be rounding with no further execution."""
    if precision.computed is None or not (
        is_float(before.dtype.name) and is_float(after.dtype.name)
    ):
        return False
    least = floor("float64" if precision.computed == "float64" else "float32")
    return not (classes(before).any() or classes(after).any()) and distance(after, before) <= least


def _rule_on_finite(
    before: Array, after: Array, defined: Array, precision: Precision, evidence: Evidence
) -> Ruling:
    # Each discrete result is either right or not, so integers have no floor.
    is_continuous = is_float(before.dtype.name) and is_float(after.dtype.name)
    finest = "float64" if precision.computed == "float64" else "float32"
    least = floor(finest if is_continuous else None)

    def apart(got: Array, want: Array) -> Distance:
        return distance(got[defined], want[defined])

    gap = apart(after, before)
    if is_continuous and gap <= least:
        return Ruling(Status.ROUNDING, defined=defined)

    exact = None if finest == "float64" else evidence.exact_before()
    noise = Distance() if exact is None else apart(before, exact)
    if exact is None and is_continuous:
        for perturbed in evidence.perturbed():
            noise |= _robust_noise(perturbed[defined], before[defined])
    allowed = least | noise * NOISE_MARGIN
    pair = None if exact is None else evidence.widened()
    explained = False
    if pair is not None:
        stored = floor(precision.new_constants if is_continuous else None)
        residue = apart(pair.after, pair.before)
        explained = residue <= (allowed | stored | gap * COLLAPSE)
        explained &= is_continuous or _few_flips(pair.after, pair.before, before, exact, defined)
    inexact = pair is None or not pair.is_complete
    if not explained and inexact and is_continuous:
        allowed |= floor(precision.computed) | least * APPROXIMATION_MARGIN
        explained = apart(after, before if exact is None else exact) <= allowed

    wrong = defined & _clearly_off(after, before, allowed if is_continuous else Distance())
    if not explained and (inexact or precision.new_constants):
        explained = _only_at_boundaries(
            before, after, wrong, before, evidence.perturbed(), is_float64=finest == "float64"
        )
        if explained and not precision.has_rounded_constants:
            # Nothing is rounded on the way to an exact tie, so the program defines its outcome.
            start = before if exact is None else exact
            explained = not _only_at_boundaries(
                before, after, wrong, start, evidence.barely_perturbed()
            )
        if explained:
            return Ruling(Status.ROUNDING, defined=defined, note="near ties fell the other way")
    rounding_l2 = None if exact is None else relative_l2(before[defined], exact[defined])
    if not explained:
        return Ruling(Status.DRIFT, wrong, defined, rounding_l2)
    if not is_continuous:
        return Ruling(Status.ROUNDING, defined=defined, note="near ties fell the other way")
    if exact is not None and not apart(after, exact) <= (least | noise) * LOSSY_MARGIN:
        return Ruling(Status.LOSSY, wrong, defined, rounding_l2)
    return Ruling(Status.ROUNDING, defined=defined, rounding_l2=rounding_l2)


def _clearly_off(got: Array, want: Array, allowed: Distance) -> Array:
    """Return the elements beyond the worst allowed error or, if none is, beyond the typical."""
    if allowed == Distance():
        return differs(got, want)
    errors = scaled_errors(got, want)
    return errors > (allowed.worst if (errors > allowed.worst).any() else allowed.typical)


def _robust_noise(perturbed: Array, before: Array) -> Distance:
    """Return how far perturbed inputs move the result.

    Large jumps, such as a flipped comparison gives, are left out, since they would excuse any
    error.
    """
    smooth = scaled_errors(perturbed, before) < 1e-2
    return distance(perturbed[smooth], before[smooth])


def _few_flips(
    wide_after: Array, wide_before: Array, before: Array, exact: Array | None, defined: Array
) -> bool:
    """Return whether, in float64, no more integer results differ than rounding would explain.

    They are counted, since a scaled distance cannot see a small change to a large integer.
    """
    assert exact is not None
    remaining = np.count_nonzero(differs(wide_after, wide_before) & defined)
    return bool(remaining <= NOISE_MARGIN * np.count_nonzero(differs(before, exact) & defined))


def _only_at_boundaries(
    before: Array,
    after: Array,
    wrong: Array,
    unperturbed: Array,
    perturbed: Sequence[Array],
    is_float64: bool = False,
) -> bool:
    """Return whether each wrong element also moves about that far when the inputs are perturbed."""
    if not perturbed or not wrong.any():
        return False
    start = as_numbers(unperturbed)
    with np.errstate(invalid="ignore"):
        moves = reduce(np.fmax, (np.abs(as_numbers(run) - start) for run in perturbed))
        reach = moves[wrong]
        if is_float64:
            # No wider run explains sums that cancel, and a few perturbations can miss an element.
            reach = np.fmax(reach, np.median(np.where(np.isfinite(moves), moves, 0)))
        change = np.abs(as_numbers(after)[wrong] - as_numbers(before)[wrong])
        return bool(((reach > 0) & (change <= 2 * reach)).all())


def describe_class_change(values: Array) -> str:
    """Return a phrase such as "3 NaN, 1 infinite", for elements whose class changed."""
    kinds = classes(values)
    counts = [
        (np.count_nonzero(kinds == 1), "NaN"),
        (np.count_nonzero(kinds > 1), "infinite"),
        (np.count_nonzero(kinds == 0), "finite instead of NaN or infinite"),
    ]
    return ", ".join(f"{count} {what}" for count, what in counts if count)
