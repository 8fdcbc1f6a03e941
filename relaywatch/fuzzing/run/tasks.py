"""The tasks of fuzzing: to check a batch of programs, and to reduce a bug."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random
from time import monotonic

from relaywatch.errors import RelayWatchError
from relaywatch.fuzzing.generate.seeds import ProgramSeed
from relaywatch.fuzzing.request import Subject
from relaywatch.fuzzing.results.folder import Learnt
from relaywatch.fuzzing.results.programs import Cause, Ending, ProgramResult
from relaywatch.fuzzing.run.checker import Checker
from relaywatch.fuzzing.run.forked import generator
from relaywatch.fuzzing.run.steering import Steering
from relaywatch.reduce import reduce_report
from relaywatch.runfolder.folder import JOURNAL, REDUCED, REDUCED_FILES, RunFolder
from relaywatch.runfolder.reader import open_run
from relaywatch.sweep.plan.check_arguments import ROOT
from relaywatch.sweep.plan.files import files_under, packed, unpack
from relaywatch.watch.publish import publish

# Applying a pass takes a hundredth of the time of a check, so many are screened for each check.
_SCREENED_AT_ONCE, _CHECKED_OF_THEM = 72, 6
_CHANGED_FOR_ANOTHER_CHECK = 18  # where passes change most programs, screening finds little
_SHRINK_SECONDS = 15
_SECONDS_PAST_THE_END = 20  # for a check that has begun
_CHECKERS: list[Checker] = []  # this process's own, which stays warm between tasks


@dataclass(frozen=True)
class Batch:
    """Checks `seeds`, or else up to `count` programs of its own choice, for at most `seconds`."""

    subject: Subject
    name: str  # which seeds its choices
    count: int
    seconds: float
    learnt: Learnt
    known: frozenset[Cause]
    seeds: tuple[ProgramSeed, ...] = ()
    files: Mapping[str, bytes] | None = None  # of the passes, unless the disk is shared


@dataclass(frozen=True)
class Reduce:
    """Reduces a bug, given the files of its run folder."""

    cause: Cause
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Reduced:
    """The files that a reduction adds to its run folder, and what it found."""

    files: Mapping[str, bytes]
    reproduces: bool = False
    operators: tuple[str, ...] = ()


def perform(task: Batch | Reduce) -> list[ProgramResult] | Reduced:
    """Do a task, in a process that does nothing else."""
    with redirect_stderr(io.StringIO()):  # or each check would show its own progress
        if isinstance(task, Reduce):
            return reduce_bug(task)
        root = "" if task.files is None else str(_scratch())
        unpack(task.files or {}, Path(root))
        if not _CHECKERS:
            passes = tuple(text.replace(ROOT, root) for text in task.subject.passes)
            _CHECKERS.append(Checker(replace(task.subject, passes=passes)))
        return [_with_users_paths(result, root) for result in check_batch(_CHECKERS[0], task)]


@cache
def _scratch() -> Path:
    return Path(tempfile.mkdtemp())  # inside the task's own, which is removed with its process


def _with_users_paths(result: ProgramResult, root: str) -> ProgramResult:
    if not root or JOURNAL not in result.files:
        return result
    journal = result.files[JOURNAL].replace(root.encode(), b"")
    return replace(result, files={**result.files, JOURNAL: journal})


def check_batch(checker: Checker, batch: Batch) -> Iterator[ProgramResult]:
    """Yield a result for each program. That of a new bug has the files of its run."""
    steering, known = Steering(batch.learnt), set(batch.known)
    deadline, left = monotonic() + batch.seconds, batch.count
    for result, is_wanted in _candidates(checker, batch, steering):
        if is_wanted:
            seconds = max(0, deadline - monotonic()) + _SECONDS_PAST_THE_END
            result = _checked(checker, result, known, min(seconds, checker.most_seconds))
            left -= result.was_run
        steering.note(result)
        yield result
        if left <= 0 or monotonic() > deadline:
            return


def _candidates(
    checker: Checker, batch: Batch, steering: Steering
) -> Iterator[tuple[ProgramResult, bool]]:
    """Yield each program as far as it is known, and whether to check it."""
    random, subject = Random(batch.name), batch.subject
    for seed in batch.seeds:
        yield (
            checker.screen([seed])[0]
            if subject.passes
            else ProgramResult(seed, Ending.PASSED_OVER),
            True,
        )
    for _ in range(0 if batch.seeds else batch.count):
        if not subject.passes:
            seed = steering.for_stock_passes(generator(), random)
            yield ProgramResult(seed, Ending.PASSED_OVER), True
            continue
        on_kernels = checker.takes_only_kernels
        seeds = [
            steering.for_own_passes(generator(), subject.mentioned, random, on_kernels=on_kernels)
            for _ in range(_SCREENED_AT_ONCE)
        ]
        screened = checker.screen(seeds)
        changed = [result for result in screened if result.changes]
        yield from ((result, False) for result in screened if not result.changes)
        least = 1 + len(changed) // _CHANGED_FOR_ANOTHER_CHECK
        for number in range(len(changed)):  # each check makes the like of it less new
            changed.remove(best := max(changed, key=lambda each: steering.novelty(each.changes)))
            is_new = number < _CHECKED_OF_THEM and steering.is_seldom_checked(best.changes)
            yield best, number < least or is_new


def _checked(
    checker: Checker, screened: ProgramResult, known: set[Cause], seconds: float
) -> ProgramResult:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        result, report = checker.check(screened.seed, folder, seconds)
        if result.ending is Ending.PASSED_OVER:  # it has no valid program, so is not to be varied
            return result
        result = replace(result, changes=screened.changes or result.changes)
        cause = result.cause
        if cause and not cause.error and (operators := screened.rewritten.get(cause.pass_name)):
            # The first wrong tensor is often only one that reads what the pass rewrote.
            result = replace(result, cause=replace(cause, op=operators))
        if report and result.cause and result.ending is Ending.WRONG and result.cause not in known:
            known.add(result.cause)
            publish(report, RunFolder(folder))
            return replace(result, files=packed(files_under(folder), folder))
    return result


def reduce_bug(task: Reduce) -> Reduced:
    """Shrink a bug for a few seconds, and write its script and its report."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        unpack(task.files, folder)
        try:
            reduction = reduce_report(open_run(folder), seconds=_SHRINK_SECONDS)
        except RelayWatchError:  # `relaywatch reduce` on the bug's folder says why
            return Reduced({})
        written = [folder / name for name in (*REDUCED_FILES, REDUCED) if (folder / name).exists()]
        names = (name for name in reduction.ops if name.startswith("relax."))  # and not kernels
        operators = tuple(name.removeprefix("relax.") for name in names)
        return Reduced(packed(written, folder), reduction.reproduces, operators)
