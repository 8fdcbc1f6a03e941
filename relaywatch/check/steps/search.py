"""Decides which snapshots to run, and compares each with the last one that ran."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Protocol

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.steps.comparison import History, compare, largest_error
from relaywatch.check.steps.outcome import Outcome, skipped
from relaywatch.check.steps.symptoms import figures_of
from relaywatch.data.recording import Skip
from relaywatch.options import Mode
from relaywatch.results import FindingKind, SkipCode, Status
from relaywatch.results.causes import GIVE_UNDEFINED_VALUES

ALREADY_BROKEN = Skip(SkipCode.ALREADY_BROKEN, "an earlier step left the module broken")
_BISECTED = skipped(
    Skip(SkipCode.BISECTED, 'mode="bisect" ran a later snapshot instead'), is_harmless=True
)
_TOGETHER = skipped(
    Skip(SkipCode.BISECTED, "it was checked together with the steps after it"), is_harmless=True
)
_STILL_ILL_FORMED = Skip(
    SkipCode.NOT_CONFIRMED, "it is ill-formed only as an earlier snapshot is, and TVM builds it"
)
_CUT_OFF = Skip(
    SkipCode.DISCONNECTED,
    "its results differ, but the connection dropped before rounding could be ruled out",
)
# The snapshots that follow would most likely each cost the same wait, or another worker.
_COSTLY_SKIPS = (SkipCode.NOT_CONFIRMED, SkipCode.TIMED_OUT, SkipCode.TOO_LARGE)
_FROM_UNDEFINED_VALUES = (FindingKind.DIED_WHEN_RUN, FindingKind.OUT_OF_BOUNDS, FindingKind.HUNG)
_MAY_BE_KNOWN = Skip(
    SkipCode.KNOWN_FAULT, "it fails when run, which an earlier step's undefined values can explain"
)


class StepSubject(Protocol):
    """A function or a kernel that a series of steps changes. Positions are the module's."""

    def runs_at(self, position: int) -> SnapshotRuns:
        """Return the runs of the snapshot after a step."""

    def run_failure(self, position: int, history: History) -> Outcome | None:
        """Return the step's outcome if its snapshot gives no values, and else None."""

    def judge(self, position: int, history: History) -> Outcome:
        """Return the outcome of a step whose snapshot runs."""


class StepSearch:
    """Finds the `outcomes` of a subject's steps: by running each one, or by bisection."""

    def __init__(
        self,
        subject: StepSubject,
        start: SnapshotRuns,
        mode: Mode,
        primitives: Collection[int] = (),
    ) -> None:
        """`primitives` are the positions of schedule primitives, which are always bisected."""
        self._subject, self._mode, self._primitives = subject, mode, primitives
        self._snapshots = [start]
        self._is_tainted = False
        self._has_undefined_values = False
        self._is_broken = False  # a snapshot was blamed for not running, and none has run since
        self._not_confirmed: SnapshotRuns | None = None  # the latest that only TVM could run
        self.outcomes: dict[int, Outcome] = {}

    @property
    def history(self) -> History:
        """The snapshots that have run so far."""
        return History(tuple(self._snapshots), self._is_tainted)

    def resume_from(self, snapshot: SnapshotRuns, outcomes: Collection[Outcome]) -> None:
        """Go on from a snapshot that was checked elsewhere, with these outcomes on the way."""
        was_wrong = any(outcome.status.is_wrong for outcome in outcomes)
        self._is_tainted |= was_wrong
        self._has_undefined_values |= any(each.kind in GIVE_UNDEFINED_VALUES for each in outcomes)
        if snapshot.failure is None:
            self._snapshots.append(snapshot)
        else:
            self._is_broken = was_wrong

    def visit(self, positions: Sequence[int]) -> None:
        """Check the steps at these positions, which follow those already visited."""
        if self._mode == "bisect":
            return self._bisect(positions)
        for are_primitives, group in groupby(positions, lambda at: at in self._primitives):
            (self._bisect if are_primitives else self._each)(list(group))
        return None

    def _each(self, positions: Sequence[int]) -> None:
        for index, position in enumerate(positions):
            self._record(position, *self._try(position))
            rest = positions[index + 1 :]
            # Every death costs a new worker. If the last one dies too, skip those in between.
            if self._is_broken and rest and self._subject.run_failure(rest[-1], self.history):
                self.outcomes.update(dict.fromkeys(rest, skipped(ALREADY_BROKEN)))
                return None
            if (code := self.outcomes[position].skip_code) in _COSTLY_SKIPS and len(rest) > 1:
                reason = "an earlier snapshot could not be run, so the last was tried instead"
                self.outcomes.update(dict.fromkeys(rest[:-1], skipped(Skip(code, reason))))
                return self._each(rest[-1:])
        return None

    def _bisect(self, positions: Sequence[int]) -> None:
        if len(positions) <= 1 or self._is_broken:
            return self._each(positions)
        outcome, ran = self._try(positions[-1])
        is_lossy = outcome.status is Status.LOSSY and positions[-1] in self._primitives
        is_suspect = outcome.status.is_wrong or is_lossy
        if ran and not is_suspect:
            for position in positions:
                self.outcomes[position] = _TOGETHER if position in self._primitives else _BISECTED
            return self._record(positions[-1], outcome, ran)
        middle = len(positions) // 2 if is_suspect else len(positions) - 1
        self._bisect(positions[:middle])
        return self._bisect(positions[middle:])

    def _try(self, position: int) -> tuple[Outcome, bool]:
        if run_failure := self._subject.run_failure(position, self.history):
            return run_failure, False
        outcome = self._subject.judge(position, self.history)
        snapshots = [*self._snapshots, self._subject.runs_at(position)]
        if outcome.status.is_wrong and any(snapshot.lacks_evidence for snapshot in snapshots):
            return skipped(_CUT_OFF), False
        return outcome, True

    def _record(self, position: int, outcome: Outcome, ran: bool) -> None:
        if outcome.skip_code is SkipCode.NOT_CONFIRMED:
            self._not_confirmed = self._subject.runs_at(position)
        elif outcome.kind is FindingKind.ILL_FORMED and self._is_inherited(position):
            outcome = skipped(_STILL_ILL_FORMED)
        is_wrong = outcome.status.is_wrong
        if is_wrong and self._is_broken:
            outcome = skipped(ALREADY_BROKEN)  # its fault cannot be told from the known one
        elif self._has_undefined_values and outcome.kind in _FROM_UNDEFINED_VALUES:
            outcome, self._is_broken = skipped(_MAY_BE_KNOWN), True
        self.outcomes[position] = outcome
        self._is_tainted |= is_wrong
        self._has_undefined_values |= outcome.kind in GIVE_UNDEFINED_VALUES
        if ran:
            self._snapshots.append(self._subject.runs_at(position))
        if ran or outcome.status is not Status.SKIPPED:
            self._is_broken = not ran

    def _is_inherited(self, position: int) -> bool:
        """Whether the snapshot fails only as an earlier one did, and TVM builds both.

        If TVM's build of it is wrong, any later pass may be the cause.
        """
        earlier, runs = self._not_confirmed, self._subject.runs_at(position)
        if earlier is None or runs.failure is None or runs.failure != earlier.failure:
            return False
        return runs.built_by_tvm().failure is None


def check_last_only(runner: FunctionRunner) -> dict[int, Outcome] | None:
    """For `mode="bisect"` on a slow program, compare only the last snapshot with the baseline.

    Returns the outcome of every change if that is right, and None if a search is needed after all.
    """
    changes = list(runner.program.changes.values())
    if len(changes) < 2 or runner.program.device or not runner.is_slow:
        return None
    position = changes[-1].position
    runner.run_ahead([position])
    last = runner.runs_at(position)
    if any(change.well_formed_error for change in changes) or last.failure is not None:
        return None
    comparison = compare(History([runner.original]), last, runner.context.options.tolerance)
    if comparison.status not in (Status.EXACT, Status.ROUNDING):
        return None
    error = largest_error(runner.original, last)
    found = {change.position: _BISECTED for change in changes[1:]}
    return found | {
        position: Outcome(comparison.status, None, figures_of(comparison), error, error)
    }
