"""Decides which task comes next, and adds what each one finds to the totals."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from time import monotonic
from typing import TypeAlias

from relaywatch.errors import UsageError
from relaywatch.fuzzing.generate.seeds import ProgramSeed
from relaywatch.fuzzing.request import FuzzRequest
from relaywatch.fuzzing.results.folder import FuzzFolder, State
from relaywatch.fuzzing.results.programs import Cause, Ending, ProgramResult
from relaywatch.fuzzing.results.totals import Bug, Group, Totals
from relaywatch.fuzzing.run.forked import generator
from relaywatch.fuzzing.run.steering import Steering
from relaywatch.fuzzing.run.tasks import Batch, Reduce, Reduced
from relaywatch.sweep.plan.files import packed
from relaywatch.sweep.results.runs import BaselineChange

Task: TypeAlias = Batch | Reduce
Results: TypeAlias = Generator[tuple[Task, list[ProgramResult] | Reduced], None, None]
# On Dask, each task starts its own processes, which takes as long as a local batch does.
_BATCH, _BATCH_ON_DASK = 8, 80
_MOST_UNCHANGED_FOR_EACH = 300  # of `count`, after which the passes are taken to change nothing


class FuzzRunner:
    """Goes on from `totals` and `state`. The seeds of `earlier` bugs are tried before any other."""

    def __init__(
        self,
        request: FuzzRequest,
        folder: FuzzFolder,
        totals: Totals,
        state: State,
        baseline: Totals | None,
        earlier: Iterable[Group],
    ) -> None:
        self._request, self._folder, self._baseline = request, folder, baseline
        self._totals, self._state, self._steering = totals, state, Steering(state.learnt)
        self._started, self._seconds_before = monotonic(), totals.seconds
        self._run = self._generated = self._reserved = 0
        self._files = None if request.resources.scheduler is None else packed(request.common.files)
        self._first_seeds = deque(dict.fromkeys(_replayable(earlier)))
        self._fixed = {group.cause: group for group in totals.fixed if baseline is not None}
        for bug in totals.bugs:
            self._totals = self._totals.with_bug(self._against_baseline(bug))
        self._unreduced = deque(b.cause for b in self._totals.new_bugs if b.reproduces is None)

    @property
    def totals(self) -> Totals:
        """What has been found so far."""
        return replace(
            self._totals,
            seconds=round(self._seconds_before + monotonic() - self._started, 1),
            baseline=None if self._baseline is None else str(self._request.baseline),
            fixed=tuple(g for cause, g in self._fixed.items() if not self._totals.bug(cause)),
        )

    @property
    def state(self) -> State:
        """What a later run needs to go on."""
        return replace(self._state, learnt=self._steering.learnt())

    @property
    def share_done(self) -> float:
        """How near the nearest limit is, from 0 to 1."""
        seconds, count = self._request.seconds or math.inf, self._request.count or math.inf
        return min(1.0, max((monotonic() - self._started) / seconds, self._run / count))

    def work(self, run: Callable[[Iterator[Task]], Results]) -> Generator[list[Bug], None, None]:
        """Give tasks to `run`, and after each yield any bug that it reduced."""
        while self._unreduced or self._room():  # a last batch may leave a bug, or fall short
            with closing(run(self._tasks())) as results:
                for task, result in results:
                    yield self._store(task, result)

    def _room(self) -> int:
        """How many programs the next batch may check."""
        size = _BATCH if self._files is None else _BATCH_ON_DASK
        if self._seconds_left() <= 0:
            return 0
        if (count := self._request.count) is None:
            return size
        has_given_up = self._generated >= count * _MOST_UNCHANGED_FOR_EACH
        return 0 if has_given_up else max(0, min(size, count - self._run - self._reserved))

    def _seconds_left(self) -> float:
        return (self._request.seconds or math.inf) - (monotonic() - self._started)

    def _tasks(self) -> Iterator[Task]:
        while self._unreduced or self._room():
            if not self._unreduced:
                yield self._batch(self._room())
            elif bug := self._totals.bug(self._unreduced.popleft()):
                yield Reduce(bug.cause, self._folder.read_run(bug.run_folder))

    def _batch(self, count: int) -> Batch:
        seeds = [self._first_seeds.popleft() for _ in range(min(count, len(self._first_seeds)))]
        self._state = replace(self._state, batches=self._state.batches + 1)
        self._reserved += len(seeds) or count
        return Batch(
            self._request.subject,
            f"{self._request.seed} {self._state.batches}",
            len(seeds) or count,
            self._seconds_left(),
            self._steering.learnt(),
            frozenset(cause for bug in self._totals.bugs for cause in bug.causes),
            tuple(seeds),
            self._files,
        )

    def _store(self, task: Task, found: list[ProgramResult] | Reduced) -> list[Bug]:
        if isinstance(task, Reduce) and isinstance(found, Reduced):
            return self._store_reduction(task.cause, found)
        assert isinstance(task, Batch) and isinstance(found, list)
        self._reserved -= task.count
        self._generated += len(found) or task.count
        for result in found:
            self._count(result)
        return []

    def _store_reduction(self, cause: Cause, found: Reduced) -> list[Bug]:
        bug = self._totals.bug(cause)
        assert bug is not None
        bug = replace(bug, reproduces=found.reproduces, operators=found.operators)
        if same := next(filter(bug.is_like, self._totals.bugs), None):
            self._folder.discard_runs((bug,))
            self._totals = self._totals.with_merged(bug, same)
            return []
        self._folder.write_run(bug.run_folder, found.files)
        self._totals = self._totals.with_bug(bug)
        return [bug]

    def _count(self, result: ProgramResult) -> None:
        cause, seed = result.cause, str(result.seed)
        if cause and result.ending is Ending.WRONG and self._totals.bug(cause) is None:
            self._folder.write_run(place := self._folder.new_place(cause), result.files)
            bug = self._against_baseline(Bug(cause, result.message, seed, 0, place, result.digest))
            self._totals = self._totals.with_bug(bug)
            self._unreduced.extend([] if bug.is_known else [cause])
        for old in self._baseline.bugs if self._baseline and result.ending is Ending.CLEAN else ():
            if (old.seed, old.digest) == (seed, result.digest):
                self._fixed[old.cause] = Group(old.cause, old.message, old.seed, old.programs)
        self._totals = self._totals.with_program(result)
        self._steering.note(result)
        self._run += result.was_run

    def _against_baseline(self, bug: Bug) -> Bug:
        """Mark a bug. One that is known is not reduced again, so it takes the baseline's facts."""
        if self._baseline is None:
            return replace(bug, change=None)
        old = next(filter(None, map(self._baseline.bug, bug.causes)), None)
        if old is None:
            return replace(bug, change=BaselineChange.BROKEN)
        others = tuple(dict.fromkeys(c for c in (*bug.causes, *old.causes) if c != bug.cause))
        operators = bug.operators or old.operators
        return replace(bug, change=BaselineChange.KNOWN, operators=operators, other_causes=others)


def parse_seed(text: str) -> ProgramSeed:
    """Return the seed that prints as `text`. Raises `UsageError` if this TVM cannot replay it."""
    seed, known = ProgramSeed.parse(text), generator().operators()
    for name in (name for name in seed.operators if name not in known):
        raise UsageError(
            f"The seed {text} names {name!r}, which is not an operator that has a definition. "
            "Copy a seed from a bug."
        )
    return seed


def _replayable(groups: Iterable[Group]) -> Iterator[ProgramSeed]:
    for group in groups:
        try:
            yield parse_seed(group.seed)
        except UsageError:  # another TVM had the operator, so the bug is neither found nor fixed
            continue
