"""Asks the judge about each tensor of a step, and fetches the evidence that it wants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.check.executions.snapshot_runs import Slot, SnapshotRuns
from relaywatch.data.dtypes import narrowest
from relaywatch.data.execution import FRESH, PLAIN, WIDE, Run, Variation
from relaywatch.data.tensors import Array, Tensor
from relaywatch.execute.worker.perturb import PERTURBATIONS
from relaywatch.judge.distance import differs, relative_l2
from relaywatch.judge.metrics import figures
from relaywatch.judge.rule import Precision, Ruling, Widened, rule
from relaywatch.judge.tolerance import Tolerance
from relaywatch.results import OutputFigures, Status


@dataclass(frozen=True)
class TensorComparison:
    slot: Slot
    before: Tensor
    after: Tensor
    ruling: Ruling

    @property
    def figures(self) -> OutputFigures:
        return figures(self.slot.name, self.after.array, self.before.array, self.ruling)


@dataclass(frozen=True)
class Comparison:
    compared: tuple[TensorComparison, ...]
    precision: Precision
    mismatch: str | None = None  # if the two sides do not even give the same set of tensors

    @property
    def status(self) -> Status:
        statuses = [Status.DRIFT if self.mismatch else Status.EXACT]
        return max([*statuses, *(r.ruling.status for r in self.compared)], key=lambda s: s.concern)

    @property
    def worst_call(self) -> list[TensorComparison]:
        """The tensors of the first call that shows the worst status."""
        status = self.status
        call = next((r.slot.call for r in self.compared if r.ruling.status is status), 0)
        return [compared for compared in self.compared if compared.slot.call == call]

    @property
    def wrong(self) -> list[TensorComparison]:
        return [compared for compared in self.worst_call if compared.ruling.status is Status.DRIFT]


@dataclass(frozen=True)
class History:
    """The versions that ran before a step, oldest first. `is_tainted` once one of them is wrong."""

    runs: Sequence[SnapshotRuns]
    is_tainted: bool = False


def compare(
    history: History, after: SnapshotRuns, tolerance: Tolerance | None = None
) -> Comparison:
    before = history.runs[-1]
    old, new, original = before.tensors(), after.tensors(), history.runs[0].tensors()
    precision = precision_of(history, after)
    if old.keys() != new.keys():
        counts = [sum(slot.call == 0 for slot in side) for side in (new, old)]
        return Comparison((), precision, f"it gives {counts[0]} tensors instead of {counts[1]}")
    compared = []
    for slot, tensor in new.items():
        ruling = Ruling(Status.EXACT)
        if tensor != old[slot]:
            evidence = SlotEvidence(slot, history, after)
            ruling = rule(old[slot].array, tensor.array, precision, evidence)
            if tolerance is not None:
                first = original.get(slot, old[slot]).array
                ruling = tolerance.overrule(ruling, old[slot].array, tensor.array, first)
        compared.append(TensorComparison(slot, old[slot], tensor, ruling))
    return Comparison(tuple(compared), precision)


def restores_original(
    history: History, after: SnapshotRuns, tolerance: Tolerance | None = None
) -> bool:
    """A step that undoes an earlier step's damage differs from its predecessor, and is right."""
    start = History(history.runs[:1])
    return history.is_tainted and not compare(start, after, tolerance).status.is_wrong


def precision_of(history: History, after: SnapshotRuns) -> Precision:
    runs = [snapshot.result for snapshot in (history.runs[0], history.runs[-1], after)]
    new_constants = narrowest(dtype for dtype, _ in runs[2].constants - runs[1].constants)
    # Legalizing bfloat16 or float8 hides their rounding in integer arithmetic, so ask the first.
    return Precision(narrowest([*(run.narrowest for run in runs), new_constants]), new_constants)


def largest_error(reference: SnapshotRuns, snapshot: SnapshotRuns) -> float | None:
    """The largest relative L2 among the tensors that the two have in common."""
    want, errors = reference.tensors(), []
    for slot, got in snapshot.tensors().items():
        if slot in want and got.shape == want[slot].shape:
            errors.append(0.0 if got == want[slot] else relative_l2(got.array, want[slot].array))
    return max((error for error in errors if error is not None), default=None)


def varying(snapshot: SnapshotRuns, slot: Slot) -> Array | None:
    """The elements that change when a version is run again with the other fill."""
    first, second = snapshot.tensors().get(slot), snapshot.tensors(FRESH, swapped=True).get(slot)
    if first is None or second is None or first == second or first.shape != second.shape:
        return None
    return differs(first.array, second.array)


@dataclass(frozen=True)
class SlotEvidence:
    """Implements `judge.rule.Evidence`."""

    slot: Slot
    history: History
    after: SnapshotRuns | None

    def _array(self, snapshot: SnapshotRuns, variation: Variation) -> Array | None:
        tensor = snapshot.tensors(variation).get(self.slot)
        usual = self.history.runs[-1].tensors(PLAIN)[self.slot]
        return None if tensor is None or tensor.shape != usual.shape else tensor.array

    def undefined(self) -> Array | None:
        snapshots = self.history.runs
        # What a known bug has left undefined may change again, and that is no second bug.
        sources = [snapshots[0], snapshots[-1]] if self.history.is_tainted else [snapshots[0]]
        masks = [varying(v, self.slot) for v in sources if self._array(v, PLAIN) is not None]
        found = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(found) if found else None

    def widened(self) -> Widened | None:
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
        candidates = (self._wide(snapshot) for snapshot in reversed(self.history.runs))
        return next((array for array in candidates if array is not None), None)

    def exact_original(self) -> Array | None:
        return self._wide(self.history.runs[0])

    def perturbed(self) -> Sequence[Array]:
        before = self.history.runs[-1]
        arrays = (
            self._array(before, replace(PLAIN, perturbation=perturbation))
            for perturbation in PERTURBATIONS
        )
        return [array for array in arrays if array is not None]
