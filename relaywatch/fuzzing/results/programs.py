"""What became of one generated program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from relaywatch.fuzzing.generate.seeds import ProgramSeed
from relaywatch.results._enum import TextEnum


class Ending(TextEnum):
    """How the attempt to check a program ended."""

    CLEAN = "clean"
    WRONG = "wrong"
    REFUSED = "refused"  # a pass raised on purpose
    UNCHECKED = "not checked"
    UNCHANGED = "unchanged"  # by the user's passes, so it was not run
    PASSED_OVER = "passed over"  # they changed it as they did others, or it has no valid call


@dataclass(frozen=True)
class Cause:
    """Failures with the same cause are one bug. `error` has the start of a crash's message."""

    pass_name: str
    op: str | None = None
    kind: str = ""
    error: str = ""


@dataclass(frozen=True)
class ProgramResult:
    """A program's ending. Its `changes` name what passes did to it, and tell programs apart."""

    seed: ProgramSeed
    ending: Ending
    operators: tuple[str, ...] = ()
    passes: Mapping[str, bool] = field(default_factory=dict)  # whether each changed it
    changes: tuple[str, ...] = ()
    cause: Cause | None = None  # unless it is clean or was not run
    message: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)  # the run folder of a new bug
    digest: str = ""  # of its calls, since another release may give the seed another program
    rewritten: Mapping[str, str] = field(default_factory=dict)  # operators, by the user's pass

    @property
    def was_run(self) -> bool:
        """Whether it counts towards `--count`."""
        return self.ending not in (Ending.UNCHANGED, Ending.PASSED_OVER)
