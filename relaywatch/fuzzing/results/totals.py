"""The results of fuzzing. The names of the dataclasses' fields are the saved format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from relaywatch.fuzzing.results.programs import Cause, Ending, ProgramResult
from relaywatch.results import Verdict
from relaywatch.sweep.results.runs import BaselineChange


@dataclass(frozen=True)
class Group:
    """The programs that ended in one way from one cause. `seed` is that of the first."""

    cause: Cause
    message: str
    seed: str
    programs: int = 1


@dataclass(frozen=True)
class Bug(Group):
    """A group of wrong compiles, with the run folder of the first."""

    run_folder: str = ""  # from the folder of the results
    digest: str = ""  # of the first program
    reproduces: bool | None = None  # whether `repro.py` fails; None until it is reduced
    operators: tuple[str, ...] = ()  # those in `repro.py`
    change: BaselineChange | None = None
    other_causes: tuple[Cause, ...] = ()  # of failures that were reduced to the same operators

    @property
    def is_known(self) -> bool:
        """Whether the baseline has it."""
        return self.change is BaselineChange.KNOWN

    @property
    def causes(self) -> tuple[Cause, ...]:
        """All the ways in which it has shown."""
        return (self.cause, *self.other_causes)

    def is_like(self, other: Bug) -> bool:
        """Whether they differ only in their first wrong operator, which may just read the fault."""
        is_alike = replace(self.cause, op=None) == replace(other.cause, op=None)
        return is_alike and bool(self.operators) and set(self.operators) == set(other.operators)


@dataclass(frozen=True)
class PassCounts:
    """How many programs a pass was given, and how many of them it changed."""

    given: int = 0
    changed: int = 0


@dataclass(frozen=True)
class Totals:
    """All that has been found in one folder. `fixed` are the bugs of `baseline` that are gone."""

    bugs: tuple[Bug, ...] = ()
    refusals: tuple[Group, ...] = ()
    unchecked: tuple[Group, ...] = ()
    programs: Mapping[str, int] = field(default_factory=dict)  # by `Ending`
    passes: Mapping[str, PassCounts] = field(default_factory=dict)
    operators: Mapping[str, int] = field(default_factory=dict)  # the checked programs with each
    seconds: float = 0.0
    environment: Mapping[str, str] = field(default_factory=dict)
    baseline: str | None = None
    fixed: tuple[Group, ...] = ()

    def count(self, *endings: Ending) -> int:
        """Return how many programs ended in these ways."""
        return sum(self.programs.get(ending.value, 0) for ending in endings)

    @property
    def checked(self) -> int:
        """How many programs were found to be right or wrong."""
        return self.count(Ending.CLEAN, Ending.WRONG)

    @property
    def new_bugs(self) -> list[Bug]:
        """The bugs that no baseline has."""
        return [bug for bug in self.bugs if not bug.is_known]

    @property
    def verdict(self) -> Verdict:
        """It is clean only if more programs were checked than could not be."""
        if self.new_bugs:
            return Verdict.DRIFT
        is_enough = self.checked > self.count(Ending.UNCHECKED)
        return Verdict.CLEAN if is_enough else Verdict.INCONCLUSIVE

    def bug(self, cause: Cause | None) -> Bug | None:
        """Return the bug that has this cause."""
        return next((bug for bug in self.bugs if cause in bug.causes), None)

    def with_bug(self, bug: Bug) -> Totals:
        """Return the totals with one more bug, or with this in place of the one with its cause."""
        bugs = {each.cause: each for each in (*self.bugs, bug)}
        return replace(self, bugs=tuple(bugs.values()))

    def with_merged(self, bug: Bug, into: Bug) -> Totals:
        """Return the totals with one bug counted as another."""
        others, programs = (*into.other_causes, *bug.causes), into.programs + bug.programs
        without = replace(self, bugs=tuple(each for each in self.bugs if each.cause != bug.cause))
        return without.with_bug(replace(into, other_causes=others, programs=programs))

    def with_program(self, result: ProgramResult) -> Totals:
        """Count a program. If it is wrong, its bug must have been added."""
        passes = dict(self.passes)
        for name, has_changed in result.passes.items():
            old = passes.get(name, PassCounts())
            passes[name] = PassCounts(old.given + 1, old.changed + has_changed)
        totals = replace(self, passes=passes, programs=_plus(self.programs, result.ending.value))
        if result.ending in (Ending.CLEAN, Ending.WRONG):
            totals = replace(totals, operators=_plus(self.operators, *result.operators))
        if result.ending is Ending.REFUSED:
            return replace(totals, refusals=_grouped(self.refusals, result))
        if result.ending is Ending.UNCHECKED:
            return replace(totals, unchecked=_grouped(self.unchecked, result))
        bug = self.bug(result.cause)
        return totals.with_bug(replace(bug, programs=bug.programs + 1)) if bug else totals


def _plus(counts: Mapping[str, int], *names: str) -> dict[str, int]:
    total = Counter(counts)
    total.update(names)
    return dict(total)


def _grouped(groups: tuple[Group, ...], result: ProgramResult) -> tuple[Group, ...]:
    assert result.cause is not None
    by_cause = {group.cause: group for group in groups}
    old = by_cause.get(result.cause, Group(result.cause, result.message, str(result.seed), 0))
    by_cause[result.cause] = replace(old, programs=old.programs + 1)
    return tuple(by_cause.values())
