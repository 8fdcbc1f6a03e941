"""The loop: each version of a program or a kernel against the last one that ran."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from relaywatch.check.comparison import History
from relaywatch.check.outcome import Outcome, skipped
from relaywatch.check.version import Version
from relaywatch.options import Mode
from relaywatch.results import Status

NOT_NEEDED = 'mode="bisect" ran a later snapshot instead'
_CUT_OFF = "its results differ, but the connection dropped before rounding could be ruled out"
ALREADY_BROKEN = "an earlier step left the module broken"


class Subject(Protocol):
    """What is walked. Positions are those of the module's steps."""

    def version(self, position: int) -> Version: ...

    def obstacle(self, position: int, history: History) -> Outcome | None:
        """The step's outcome if its snapshot gives no values."""

    def judge(self, position: int, history: History) -> Outcome: ...


class Walk:
    def __init__(self, subject: Subject, start: Version, mode: Mode) -> None:
        self._subject, self._mode = subject, mode
        self._versions = [start]
        self._is_tainted = False
        self._is_broken = False  # a snapshot was blamed for not running, and none has run since
        self.outcomes: dict[int, Outcome] = {}

    @property
    def history(self) -> History:
        return History(tuple(self._versions), self._is_tainted)

    def resume_from(self, version: Version, outcomes: Iterable[Outcome]) -> None:
        """Go on from a version that was reached by other means, with these outcomes."""
        was_wrong = any(outcome.status.is_wrong for outcome in outcomes)
        self._is_tainted |= was_wrong
        if version.failure is None:
            self._versions.append(version)
        else:
            self._is_broken = was_wrong

    def visit(self, positions: Sequence[int]) -> None:
        if self._mode == "bisect":
            self._bisect(positions)
        else:
            self._each(positions)

    def _each(self, positions: Sequence[int]) -> None:
        for index, position in enumerate(positions):
            self._record(position, *self._try(position))
            rest = positions[index + 1 :]
            # Every death costs a new worker. If the last one dies too, spare those in between.
            if self._is_broken and rest and self._subject.obstacle(rest[-1], self.history):
                self.outcomes.update(dict.fromkeys(rest, skipped(ALREADY_BROKEN)))
                return

    def _bisect(self, positions: Sequence[int]) -> None:
        if len(positions) <= 1 or self._is_broken:
            return self._each(positions)
        outcome, ran = self._try(positions[-1])
        if ran and not outcome.status.is_wrong:
            self.outcomes.update(dict.fromkeys(positions, skipped(NOT_NEEDED, is_excused=True)))
            return self._record(positions[-1], outcome, ran)
        middle = len(positions) // 2 if outcome.status.is_wrong else len(positions) - 1
        self._bisect(positions[:middle])
        return self._bisect(positions[middle:])

    def _try(self, position: int) -> tuple[Outcome, bool]:
        if obstacle := self._subject.obstacle(position, self.history):
            return obstacle, False
        outcome = self._subject.judge(position, self.history)
        versions = [*self._versions, self._subject.version(position)]
        if outcome.status.is_wrong and any(version.lacks_evidence for version in versions):
            return skipped(_CUT_OFF), False
        return outcome, True

    def _record(self, position: int, outcome: Outcome, ran: bool) -> None:
        is_wrong = outcome.status.is_wrong
        if is_wrong and self._is_broken:
            outcome = skipped(ALREADY_BROKEN)  # its fault cannot be told from the known one
        self.outcomes[position] = outcome
        self._is_tainted |= is_wrong
        if ran:
            self._versions.append(self._subject.version(position))
        if ran or outcome.status is not Status.SKIPPED:
            self._is_broken = not ran
