"""Asks the judge about each tensor of a step, and fetches the evidence that it wants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.check.version import FRESH, PLAIN, WIDE, Slot, Version
from relaywatch.data.dtypes import narrowest
from relaywatch.data.tensors import Array, Tensor
from relaywatch.execute.jobs import Run, Variation
from relaywatch.execute.nudge import NUDGES
from relaywatch.judge.budget import Budget
from relaywatch.judge.distance import differs, relative_l2
from relaywatch.judge.figures import figures
from relaywatch.judge.rule import Precision, Ruling, Widened, rule
from relaywatch.results import OutputFigures, Status


@dataclass(frozen=True)
class Ruled:
    slot: Slot
    before: Tensor
    after: Tensor
    ruling: Ruling

    @property
    def figures(self) -> OutputFigures:
        return figures(self.slot.name, self.after.array, self.before.array, self.ruling)


@dataclass(frozen=True)
class Comparison:
    ruled: tuple[Ruled, ...]
    precision: Precision
    mismatch: str | None = None  # if the two sides do not even give the same set of tensors

    @property
    def status(self) -> Status:
        statuses = [Status.DRIFT if self.mismatch else Status.EXACT]
        return max([*statuses, *(r.ruling.status for r in self.ruled)], key=lambda s: s.concern)

    @property
    def telling(self) -> list[Ruled]:
        """The tensors of the first call that shows the worst status."""
        status = self.status
        call = next((r.slot.call for r in self.ruled if r.ruling.status is status), 0)
        return [ruled for ruled in self.ruled if ruled.slot.call == call]

    @property
    def wrong(self) -> list[Ruled]:
        return [ruled for ruled in self.telling if ruled.ruling.status is Status.DRIFT]


@dataclass(frozen=True)
class History:
    """The versions that ran before a step, oldest first. `is_tainted` once one of them is wrong."""

    versions: Sequence[Version]
    is_tainted: bool = False


def compare(history: History, after: Version, budget: Budget | None = None) -> Comparison:
    before = history.versions[-1]
    old, new, original = before.tensors(), after.tensors(), history.versions[0].tensors()
    precision = precision_of(history, after)
    if old.keys() != new.keys():
        counts = [sum(slot.call == 0 for slot in side) for side in (new, old)]
        return Comparison((), precision, f"it gives {counts[0]} tensors instead of {counts[1]}")
    ruled = []
    for slot, tensor in new.items():
        ruling = Ruling(Status.EXACT)
        if tensor != old[slot]:
            evidence = SlotEvidence(slot, history, after)
            ruling = rule(old[slot].array, tensor.array, precision, evidence)
            if budget is not None:
                first = original.get(slot, old[slot]).array
                ruling = budget.overrule(ruling, old[slot].array, tensor.array, first)
        ruled.append(Ruled(slot, old[slot], tensor, ruling))
    return Comparison(tuple(ruled), precision)


def restores_original(history: History, after: Version, budget: Budget | None = None) -> bool:
    """A step that undoes an earlier step's damage differs from its predecessor, and is right."""
    start = History(history.versions[:1])
    return history.is_tainted and not compare(start, after, budget).status.is_wrong


def precision_of(history: History, after: Version) -> Precision:
    runs = [version.result for version in (history.versions[0], history.versions[-1], after)]
    new_constants = narrowest(dtype for dtype, _ in runs[2].constants - runs[1].constants)
    # Legalizing bfloat16 or float8 hides their rounding in integer arithmetic, so ask the first.
    return Precision(narrowest([*(run.narrowest for run in runs), new_constants]), new_constants)


def largest_error(reference: Version, version: Version) -> float | None:
    """The largest relative L2 among the tensors that the two have in common."""
    want, errors = reference.tensors(), []
    for slot, got in version.tensors().items():
        if slot in want and got.shape == want[slot].shape:
            errors.append(0.0 if got == want[slot] else relative_l2(got.array, want[slot].array))
    return max((error for error in errors if error is not None), default=None)


def varying(version: Version, slot: Slot) -> Array | None:
    """The elements that change when a version is run again with the other fill."""
    first, second = version.tensors().get(slot), version.tensors(FRESH, swapped=True).get(slot)
    if first is None or second is None or first == second or first.shape != second.shape:
        return None
    return differs(first.array, second.array)


@dataclass(frozen=True)
class SlotEvidence:
    """Implements `judge.rule.Evidence`."""

    slot: Slot
    history: History
    after: Version | None

    def _array(self, version: Version, variation: Variation) -> Array | None:
        tensor = version.tensors(variation).get(self.slot)
        usual = self.history.versions[-1].tensors(PLAIN)[self.slot]
        return None if tensor is None or tensor.shape != usual.shape else tensor.array

    def undefined(self) -> Array | None:
        versions = self.history.versions
        # What a known bug has left undefined may change again, and that is no second bug.
        sources = [versions[0], versions[-1]] if self.history.is_tainted else [versions[0]]
        masks = [varying(v, self.slot) for v in sources if self._array(v, PLAIN) is not None]
        found = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(found) if found else None

    def widened(self) -> Widened | None:
        if self.after is None:
            return None
        sides = (self.history.versions[-1], self.after)
        before, after = (self._wide(version) for version in sides)
        if before is None or after is None:
            return None
        runs = [version.run(WIDE) for version in sides]
        is_complete = all(isinstance(run, Run) and not run.narrow_kernels for run in runs)
        return Widened(before, after, is_complete)

    def _wide(self, version: Version) -> Array | None:
        run = version.run(WIDE)
        is_wider = isinstance(run, Run) and (run.widened_kernels or not run.narrow_kernels)
        return self._array(version, WIDE) if is_wider else None

    def exact_before(self) -> Array | None:
        candidates = (self._wide(version) for version in reversed(self.history.versions))
        return next((array for array in candidates if array is not None), None)

    def exact_original(self) -> Array | None:
        return self._wide(self.history.versions[0])

    def nudged(self) -> Sequence[Array]:
        before = self.history.versions[-1]
        arrays = (self._array(before, replace(PLAIN, nudge=nudge)) for nudge in NUDGES)
        return [array for array in arrays if array is not None]
