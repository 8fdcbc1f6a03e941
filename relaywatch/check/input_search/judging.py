"""Decides whether a difference on searched inputs is a step's fault.

Those inputs are far more often ill-conditioned or out of range than ordinary ones. So a drift by
the usual rule is only the start, and docs/inputs.md lists what else it takes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import ml_dtypes
import numpy as np

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot, SnapshotRuns
from relaywatch.check.input_search.trial import Trial
from relaywatch.check.steps.comparison import (
    History,
    TensorComparison,
    compare,
    has_floats,
    precision_of,
)
from relaywatch.check.steps.graph import GraphSteps
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.dtypes import epsilon, is_float
from relaywatch.data.execution import WIDE, Run
from relaywatch.data.tensors import Array, Tensor
from relaywatch.inputs.search.recipe import Trait
from relaywatch.judge.distance import as_numbers, classes, differs, distance, scale_of
from relaywatch.results import Status

_LEAST_ERROR = 1e-3
_UNITS_OF_ERROR = 16  # of a type that is too narrow for `_LEAST_ERROR`
_FLOAT64_NOISE = 1e-10
_HEADROOM = 16


class Judgement(Enum):
    """What one step does on one candidate."""

    RIGHT = "right"
    LOSSY = "lossy"  # it differs, as a narrower type or an approximation may
    WRONG = "wrong"


@dataclass(frozen=True)
class UsualStep:
    """How a step, or a series of them, treats the ordinary inputs."""

    runner: FunctionRunner
    before: int
    after: int
    statuses: frozenset[Status]

    @property
    def _sides(self) -> tuple[SnapshotRuns, SnapshotRuns]:
        return self.runner.runs_at(self.before), self.runner.runs_at(self.after)

    @cached_property
    def is_exact(self) -> bool:
        """Whether it changes no result at all."""
        before, after = self._sides
        rounds = self.statuses & {Status.ROUNDING, Status.LOSSY}
        old, new = before.tensors(), after.tensors()
        is_same = old.keys() == new.keys() and all(_is_same(old[slot], new[slot]) for slot in old)
        return not rounds and is_same and not self.narrows

    @cached_property
    def narrows(self) -> bool:
        """Whether it computes in a less precise type."""
        before, after = self._sides
        if before.failure or after.failure or Status.LOSSY in self.statuses:
            return True
        now = precision_of(History([before]), after).computed
        return now is not None and epsilon(now) > epsilon(before.result.narrowest or "float32")

    @cached_property
    def approximates(self) -> bool:
        """Whether it may differ by more than the order of its roundings."""
        if self.is_exact or self.narrows:
            return self.narrows
        old, new = map(_in_float64, self._sides)
        gaps = (distance(new[slot].array, old[slot].array) for slot in old.keys() & new.keys())
        return not (old and new) or any(gap.worst > _FLOAT64_NOISE for gap in gaps)


class Judge:
    """Compares the snapshots of one trial. `usual` are the runs on the ordinary inputs."""

    def __init__(self, trial: Trial, usual: FunctionRunner) -> None:
        self._trial, self._runner, self._usual = trial, trial.runner, usual

    def differ(self, before: int, after: int, *, is_exact: bool) -> bool:
        """Whether the later snapshot fails, or drifts where the original is defined."""
        if self._runner.runs_at(after).failure is not None:
            return self._trial.is_wholly_defined
        # Across a lowering no kernel call is shared, so the rounding of every layer would count.
        if self._is_at_ties and is_exact and self.differ_at_all(before, after):
            return True
        return self._has_other_shapes(before, after) or any(self._drifts(before, after, is_exact))

    def judge(self, step: UsualStep) -> Judgement:
        """Return what one step does."""
        before, after = step.before, step.after
        if self._runner.runs_at(before).failure is not None:
            return Judgement.RIGHT
        if (failed := self.failure(before, after)) is not None:
            is_wrong = failed.status.is_wrong and self._trial.is_wholly_defined
            return Judgement.WRONG if is_wrong else Judgement.RIGHT
        if self._has_other_shapes(before, after):
            return Judgement.LOSSY if step.narrows else Judgement.WRONG
        # A newly wrong operator runs by its definition, which rounds in its own way.
        is_same = self._runner.program.checked_operators == self._usual.program.checked_operators
        is_exact = step.is_exact and is_same
        drifts = list(self._drifts(before, after, is_exact))
        if not drifts:
            return Judgement.RIGHT
        if self._is_at_ties:
            remains = any(self._remains_in_float64(before, after, *each, True) for each in drifts)
            is_wrong = remains and not step.narrows and self._float64_decides(before, after)
            return Judgement.WRONG if is_wrong else Judgement.RIGHT
        if not self._trial.has_finite_inputs:
            return Judgement.WRONG if is_exact else Judgement.LOSSY
        if step.approximates and Trait.EXTREME in self._trial.candidate.recipe.traits:
            return Judgement.LOSSY
        if step.narrows:  # which may tip any comparison of two close values
            drifts = [(each, wrong) for each, wrong in drifts if is_float(each.after.dtype)]
        is_wrong = any(
            self._remains_in_float64(before, after, *drift, is_exact) for drift in drifts
        )
        if is_wrong:
            return Judgement.WRONG
        # So near the end of a type's range, which sums overflow depends on their order.
        is_at_limit = any(_nearly_overflows(each.before.array) for each, _ in drifts)
        return Judgement.RIGHT if is_at_limit and not step.approximates else Judgement.LOSSY

    def failure(self, before: int, after: int) -> Outcome | None:
        """Return the step's outcome, if its snapshot fails to run."""
        return GraphSteps(self._runner).run_failure(after, self.history(before))

    def history(self, before: int) -> History:
        """Return the original's runs, and those at `before`."""
        positions = dict.fromkeys([self._runner.program.start, before])
        return History(list(map(self._runner.runs_at, positions)))

    def wrong_elements(
        self, compared: Sequence[TensorComparison], undefined: Mapping[Slot, Array], is_exact: bool
    ) -> Iterator[tuple[TensorComparison, Array]]:
        """Yield each tensor that has drifted in elements that count, and a mask of those."""
        for each in compared:
            if each.ruling.status is not Status.DRIFT or each.ruling.wrong is None:
                continue
            before, after = each.before.array, each.after.array
            counts = classes(before) == 0
            if not self._trial.has_finite_inputs:
                counts |= classes(after) == 0
            wrong = each.ruling.wrong & counts & self.apart(each.slot, before, after, is_exact)
            if (mask := undefined.get(each.slot)) is not None:
                wrong = wrong & ~mask if mask.shape == wrong.shape else np.zeros_like(wrong)
            if wrong.any():
                yield each, wrong

    def apart(self, slot: Slot, before: Array, after: Array, is_exact: bool = False) -> Array:
        """Return where two tensors differ: at all, or far beyond rounding at their usual size."""
        if is_exact or not is_float(before.dtype.name):
            return differs(before, after)
        usual = self._usual.original.tensors().get(slot)
        want = as_numbers(before)
        scale = max(scale_of(want), scale_of(as_numbers(usual.array)) if usual else 0.0)
        with np.errstate(invalid="ignore"):
            is_far = np.abs(as_numbers(after) - want) > self._least_error * (np.abs(want) + scale)
        return np.asarray(is_far | (classes(before) != classes(after)))

    def is_more_accurate(self, before: int, after: int) -> bool:
        """Whether the two differ only where the later is the one that agrees with float64."""
        old, new = (self._runner.runs_at(at) for at in (before, after))
        exact = _in_float64(old)
        if not exact or not exact.keys() == old.tensors().keys() == new.tensors().keys():
            return False
        for slot, tensor in new.tensors().items():
            if not exact[slot].shape == tensor.shape == old.tensors()[slot].shape:
                return False
            has_changed = self.apart(slot, old.tensors()[slot].array, tensor.array)
            if (has_changed & self.apart(slot, exact[slot].array, tensor.array)).any():
                return False
        return True

    def differ_at_all(self, before: int, after: int) -> bool:
        """Whether two snapshots' results are far apart, whatever the cause."""
        old, new = (self._runner.runs_at(at).tensors() for at in (before, after))
        return any(
            slot not in new
            or new[slot].shape != tensor.shape
            or self.apart(slot, tensor.array, new[slot].array).any()
            for slot, tensor in old.items()
        )

    @property
    def _is_at_ties(self) -> bool:
        return Trait.NEAR_TIES in self._trial.candidate.recipe.traits

    def _float64_decides(self, before: int, after: int) -> bool:
        """Moving the inputs excuses a few near ties, but not hundreds that were put there."""
        sides = [self._runner.runs_at(at) for at in (before, after)]
        precision = precision_of(History(sides[:1]), sides[1])
        can_widen = precision.computed != "float64" and all(map(_in_float64, sides))
        return can_widen and not precision.has_rounded_constants

    @cached_property
    def _least_error(self) -> float:
        return max(_LEAST_ERROR, _UNITS_OF_ERROR * epsilon(self._usual.narrowest or "float32"))

    def _has_other_shapes(self, before: int, after: int) -> bool:
        old, new = (self._runner.runs_at(at).tensors() for at in (before, after))
        shapes = [{slot: tensor.shape for slot, tensor in side.items()} for side in (old, new)]
        return shapes[0] != shapes[1] and self._trial.undefined == {}

    def _drifts(
        self, before: int, after: int, is_exact: bool
    ) -> Iterator[tuple[TensorComparison, Array]]:
        if not (is_exact or self.differ_at_all(before, after)):
            return
        history, runs = self.history(before), self._runner.runs_at(after)
        compared = compare(history, runs).compared
        if not any(self.wrong_elements(compared, {}, is_exact)):
            return
        # The user's budget is for ordinary magnitudes, so it may excuse a step and not blame one.
        tolerance = self._runner.context.options.tolerance
        if tolerance is not None and not compare(history, runs, tolerance).status.is_wrong:
            return
        if (undefined := self._trial.undefined) is not None:
            yield from self.wrong_elements(compared, undefined, is_exact)

    def _remains_in_float64(
        self, before: int, after: int, each: TensorComparison, wrong: Array, is_exact: bool
    ) -> bool:
        """An overflow or an underflow that float64 is spared comes from the type's range."""
        old, new = (_in_float64(self._runner.runs_at(at)).get(each.slot) for at in (before, after))
        if old is None or new is None or not old.shape == new.shape == wrong.shape:
            return True
        is_finite = (classes(each.after.array) == 0) & wrong
        if (is_exact and is_finite.any()) or not has_floats(self.history(before)):
            return True  # the usual rule has tried float64 on these
        return bool((wrong & self.apart(each.slot, old.array, new.array)).any())


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a == b or (a.shape == b.shape and not differs(a.array, b.array).any())


def _nearly_overflows(array: Array) -> bool:
    if not is_float(array.dtype.name):
        return False
    largest = float(ml_dtypes.finfo(array.dtype).max)
    return not (np.abs(as_numbers(array)) < largest / _HEADROOM).all()


def _in_float64(runs: SnapshotRuns) -> dict[Slot, Tensor]:
    run = runs.run(WIDE)
    return runs.tensors(WIDE) if isinstance(run, Run) and not run.narrow_kernels else {}
