"""Keeps the smallest failing case so far, and decides whether a smaller one may replace it."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic

from relaywatch.reduce.case import Case
from relaywatch.reduce.runner import CaseRunner, Failing

REPEATS = 3  # of the first case and of the last, to see whether the failure is flaky
_REPEAT_SECONDS = 5
_FLAKY_ATTEMPTS = 4


class OutOfTime(Exception):
    """The time for shrinking is spent."""


class Oracle:
    """Says whether a case fails in the same way as `best`, the smallest case so far.

    `best` changes only through `accepts`. `replays` has an entry for each time that an unchanged
    case was replayed, which says whether it failed.
    """

    def __init__(
        self, runner: CaseRunner, best: Failing, deadline: float, replays: Sequence[bool] = ()
    ) -> None:
        self.runner, self.server = runner, runner.server
        self.best, self.replays = best, list(replays)
        self.is_flaky = not all(replays)
        self._deadline = deadline

    def require_time(self) -> None:
        """Raise `OutOfTime` after the deadline."""
        if monotonic() > self._deadline:
            raise OutOfTime

    def accepts(self, case: Case, *, same_op: bool = False) -> bool:
        """Whether the case has the same symptom as `best`. If so, it becomes `best`.

        With `same_op`, its first wrong tensor must also come from the same operator.
        """
        self.require_time()
        best = self.best
        for _ in range(_FLAKY_ATTEMPTS if self.is_flaky else 1):
            found = self.runner.failure(case, best.finding.pass_name)
            if found is None or found.symptom != best.symptom or found.undefined - best.undefined:
                continue
            if not same_op or found.finding.op == best.finding.op:
                self.best = found
                return True
        return False

    def repeat(self, count: int) -> None:
        """Replay `best` up to `count` times, to learn whether it is flaky."""
        started = monotonic()
        for _ in range(count):
            self.require_time()
            if monotonic() - started > _REPEAT_SECONDS and all(self.replays):
                break
            found = self.runner.failure(self.best.case, self.best.finding.pass_name)
            self.replays.append(found is not None and found.symptom == self.best.symptom)
        self.is_flaky |= not all(self.replays)
