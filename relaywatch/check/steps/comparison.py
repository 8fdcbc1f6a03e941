"""Compares the tensors before and after a step, making the extra runs that `judge/` asks for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.check.executions.program import is_slow
from relaywatch.check.executions.snapshot_runs import Slot, SnapshotRuns
from relaywatch.check.executions.undefined import undefined_arithmetic
from relaywatch.check.steps.shared_calls import without_shared_rounding
from relaywatch.data.dtypes import is_float, narrowest
from relaywatch.data.execution import FRESH, PLAIN, WIDE, Run, Variation
from relaywatch.data.tensors import Array, Tensor
from relaywatch.execute.worker.perturb import PERTURBATIONS
from relaywatch.judge.distance import classes, differs, distance, floor, relative_l2
from relaywatch.judge.metrics import figures
from relaywatch.judge.rule import Precision, Ruling, Widened, rule
from relaywatch.judge.tolerance import Tolerance
from relaywatch.results import OutputFigures, Status

_MOST_RERUNS = 12  # a tossed coin repeats itself in all of them once in 4,096 checks


@dataclass(frozen=True)
class TensorComparison:
    """One tensor before and after a step, and the judge's ruling on it."""

    slot: Slot
    before: Tensor
    after: Tensor
    ruling: Ruling

    @property
    def figures(self) -> OutputFigures:
        """The errors, as a report shows them."""
        return figures(self.slot.name, self.after.array, self.before.array, self.ruling)


@dataclass(frozen=True)
class Comparison:
    """All the tensors of all the calls, before and after a step."""

    compared: tuple[TensorComparison, ...]
    precision: Precision
    mismatch: str | None = None  # if the two sides do not even give the same set of tensors
    mismatched_call: int = 0

    @property
    def status(self) -> Status:
        """The worst status among the tensors."""
        statuses = [Status.DRIFT if self.mismatch else Status.EXACT]
        return max([*statuses, *(r.ruling.status for r in self.compared)], key=lambda s: s.concern)

    @property
    def call(self) -> int:
        """The first call that shows the worst status."""
        status = self.status
        calls = (each.slot.call for each in self.compared if each.ruling.status is status)
        return next(calls, self.mismatched_call)

    @property
    def worst_call(self) -> list[TensorComparison]:
        """The tensors of `call`."""
        call = self.call
        return [compared for compared in self.compared if compared.slot.call == call]

    @property
    def wrong(self) -> list[TensorComparison]:
        """The tensors of `worst_call` that have drifted."""
        return [compared for compared in self.worst_call if compared.ruling.status is Status.DRIFT]


@dataclass(frozen=True)
class History:
    """The runs of the snapshots before a step, oldest first.

    `is_tainted` says that one of them is already known to be wrong.
    """

    runs: Sequence[SnapshotRuns]
    is_tainted: bool = False


def compare(
    history: History, after: SnapshotRuns, tolerance: Tolerance | None = None
) -> Comparison:
    """Compare a snapshot with the last one in `history`. A tolerance overrules the judge."""
    before = history.runs[-1]
    old, new, original = before.tensors(), after.tensors(), history.runs[0].tensors()
    precision = precision_of(history, after)
    if old.keys() != new.keys():
        call = min(slot.call for slot in old.keys() ^ new.keys())
        counts = [sum(slot.call == call for slot in side) for side in (new, old)]
        mismatch = f"it gives {counts[0]} tensors instead of {counts[1]}"
        return Comparison((), precision, mismatch, call)
    compared = []
    for slot, tensor in new.items():
        ruling = Ruling(Status.EXACT)
        if tensor != old[slot]:
            evidence = SlotEvidence(slot, history, after)
            # A step that brings floats into integer arithmetic must keep its results.
            is_exact = not (is_float(tensor.dtype) or has_floats(history))
            own = Precision() if is_exact else precision
            ruling = rule(old[slot].array, tensor.array, own, evidence)
            ruling = without_shared_rounding(ruling, own, slot, before, after)
            if tolerance is not None:
                first = original.get(slot, old[slot]).array
                ruling = tolerance.overrule(ruling, old[slot].array, tensor.array, first)
        compared.append(TensorComparison(slot, old[slot], tensor, ruling))
    return Comparison(tuple(compared), precision)


def has_floats(history: History) -> bool:
    """Whether the first or the last snapshot so far takes a float, or computes with one."""
    runs = (history.runs[0].result, history.runs[-1].result)
    given = (tensor for run in runs for call in run.calls for tensor in call.arguments if tensor)
    return any(run.narrowest for run in runs) or any(is_float(tensor.dtype) for tensor in given)


def restores_original(
    history: History, after: SnapshotRuns, tolerance: Tolerance | None = None
) -> bool:
    """Whether a step undoes an earlier step's damage. It then differs, and yet is right."""
    start = History(history.runs[:1])
    return history.is_tainted and not compare(start, after, tolerance).status.is_wrong


def precision_of(history: History, after: SnapshotRuns) -> Precision:
    """Return the narrowest float types that rounding in this step can have come from."""
    runs = [snapshot.result for snapshot in (history.runs[0], history.runs[-1], after)]
    new = runs[2].constants - runs[1].constants
    new_constants = narrowest(constant.dtype for constant in new)
    # The original counts too, since legalizing bfloat16 or float8 hides their rounding.
    computed = narrowest([*(run.narrowest for run in runs), new_constants])
    return Precision(computed, new_constants, not all(constant.is_exact for constant in new))


def largest_error(reference: SnapshotRuns, snapshot: SnapshotRuns) -> float | None:
    """Return the largest relative L2 among the tensors that two snapshots have in common."""
    want, errors = reference.tensors(), []
    for slot, got in snapshot.tensors().items():
        if slot in want and got.shape == want[slot].shape:
            errors.append(0.0 if got == want[slot] else relative_l2(got.array, want[slot].array))
    return max((error for error in errors if error is not None), default=None)


def varying(snapshot: SnapshotRuns, slot: Slot, *, is_thorough: bool = False) -> Array | None:
    """Return a mask of the elements that a snapshot leaves undefined, or None.

    They are those that change with the poison byte. If two runs with the same byte differ beyond
    rounding they are the whole tensor, since an element that repeated itself may do so by chance.
    With `is_thorough`, a quick snapshot that calls other code is rerun several times.
    """
    first, second = snapshot.tensors().get(slot), snapshot.tensors(FRESH, swapped=True).get(slot)
    if first is None or second is None or first.shape != second.shape:
        return None
    may_be_random = is_thorough and snapshot.result.calls_out and not is_slow(snapshot.result)
    for attempt in range(_MOST_RERUNS if may_be_random else first != second):
        again = snapshot.rerun(attempt).tensors().get(slot, first)
        if not _is_same_but_for_rounding(first, again):
            return np.ones(first.shape, bool)
        if again != first and _is_same_but_for_rounding(first, second):
            return None  # as with an atomic sum
    return None if first == second else differs(first.array, second.array)


def by_arithmetic(snapshot: SnapshotRuns, slot: Slot) -> Array | None:
    """Return a mask of the elements that depend on undefined arithmetic, or None."""
    undefined = undefined_arithmetic(snapshot)
    mask = None if undefined is None else undefined.elements.get(slot)
    return mask if mask is None or mask.shape == snapshot.tensors()[slot].shape else None


def _is_same_but_for_rounding(first: Tensor, second: Tensor) -> bool:
    if first == second or first.shape != second.shape or not is_float(first.dtype):
        return first == second
    has_same_classes = np.array_equal(classes(first.array), classes(second.array))
    return has_same_classes and distance(second.array, first.array) <= floor(first.dtype)


@dataclass(frozen=True)
class SlotEvidence:
    """Implements `judge.rule.Evidence` for one tensor, by running the snapshots again."""

    slot: Slot
    history: History
    after: SnapshotRuns | None

    def _array(self, snapshot: SnapshotRuns, variation: Variation) -> Array | None:
        tensor = snapshot.tensors(variation).get(self.slot)
        usual = self.history.runs[-1].tensors(PLAIN)[self.slot]
        return None if tensor is None or tensor.shape != usual.shape else tensor.array

    def undefined(self) -> Array | None:
        """Return the elements that vary, or depend on unwritten memory or undefined arithmetic."""
        snapshots = self.history.runs
        # What a known bug has left undefined may change again, and that is no second bug.
        sources = [snapshots[0], snapshots[-1]] if self.history.is_tainted else [snapshots[0]]
        sources = [runs for runs in sources if self._array(runs, PLAIN) is not None]
        masks = [varying(runs, self.slot, is_thorough=True) for runs in sources]
        masks += [by_arithmetic(runs, self.slot) for runs in sources]
        found = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(found) if found else None

    def widened(self) -> Widened | None:
        """Return both sides in float64, if both can be widened."""
        if self.after is None:
            return None
        sides = (self.history.runs[-1], self.after)
        before, after = (self._wide(snapshot) for snapshot in sides)
        if before is None or after is None:
            return None
        runs = [snapshot.run(WIDE) for snapshot in sides]
        is_complete = all(isinstance(run, Run) and not run.narrow_kernels for run in runs)
        return Widened(before, after, is_complete)

    def _wide(self, snapshot: SnapshotRuns) -> Array | None:
        run = snapshot.run(WIDE)
        is_wider = isinstance(run, Run) and (run.widened_kernels or not run.narrow_kernels)
        return self._array(snapshot, WIDE) if is_wider else None

    def exact_before(self) -> Array | None:
        """Return the float64 result of the last earlier snapshot that can be widened."""
        candidates = (self._wide(snapshot) for snapshot in reversed(self.history.runs))
        return next((array for array in candidates if array is not None), None)

    def exact_original(self) -> Array | None:
        """Return the original's float64 result, if it can be widened."""
        return self._wide(self.history.runs[0])

    def perturbed(self) -> Sequence[Array]:
        """Return the results before the step, on inputs that are moved by a rounding error."""
        return self._perturbed(self.history.runs[-1], PLAIN)

    def barely_perturbed(self) -> Sequence[Array]:
        """Return the same in float64, from the snapshot that gives `exact_before`."""
        widened = (runs for runs in reversed(self.history.runs) if self._wide(runs) is not None)
        return self._perturbed(next(widened, self.history.runs[-1]), WIDE)

    def _perturbed(self, snapshot: SnapshotRuns, variation: Variation) -> Sequence[Array]:
        arrays = (self._array(snapshot, replace(variation, perturbation=n)) for n in PERTURBATIONS)
        return [array for array in arrays if array is not None]
