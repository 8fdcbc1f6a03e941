"""Runs the snapshots of one entry function on demand, and keeps their results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from relaywatch.check.executions.program import FunctionProgram, is_slow
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.data.device import real
from relaywatch.data.dtypes import narrowest
from relaywatch.data.execution import PLAIN, Call, Run, Variation
from relaywatch.data.graph import Event, Graph, Node
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import ShareCode
from relaywatch.judge.distance import as_numbers

_MANY_KERNELS = 16
_LEAST_POISON = 1e4  # uninitialised memory is NaN in one call, and above this in the other


class FunctionRunner:
    """The runs of a `FunctionProgram`.

    `baseline` is the plain run of its first snapshot. `updated` are the positions of the inputs
    that count as results.
    """

    def __init__(
        self, program: FunctionProgram, baseline: Run | Failure, updated: Sequence[int]
    ) -> None:
        self.program, self.context, self.updated = program, program.context, updated
        self._kernels_called = set(baseline.kernels if isinstance(baseline, Run) else ())
        # The least precise float type of any snapshot that has been run as a whole.
        self.narrowest = baseline.narrowest if isinstance(baseline, Run) else None
        self.uncalled_kernels: set[str] = set()  # those that a step changed, and no call reached
        self.original = self._new_runs(program.start, plain_run=baseline)
        self._runs = {program.start: self.original}
        self._has_shared_code: dict[int, bool] = {}
        self._events: dict[tuple[int, int, Variation], Sequence[Event]] = {}

    @staticmethod
    def after_baseline(program: FunctionProgram, baseline: Run) -> FunctionRunner:
        """Return the runner, with a time limit and a list of results taken from the baseline.

        An input that the baseline changes is one of its results. A pass may overwrite the others.
        """
        sets = program.argument_sets
        updated = [
            index
            for index, parameter in enumerate(sets.signature.parameters)
            if parameter.access != "in"
            or any(
                call.arguments[index] not in (None, inputs[index])
                for call, inputs in zip(baseline.calls, sets.inputs, strict=True)
            )
        ]
        return FunctionRunner(program.after_baseline(baseline), baseline, updated)

    def checking(self, operators: frozenset[str]) -> FunctionRunner:
        """Return a new runner, which also checks these operators. The baseline's are all right."""
        return FunctionRunner(self.program.checking(operators), self.original.run(), self.updated)

    def between(self, first: int, last: int) -> FunctionRunner:
        """Return a runner for the changes from `first` to `last`. The first must be able to run."""
        changes = {at: change for at, change in self.program.changes.items() if first <= at <= last}
        if len(changes) == len(self.program.changes):
            return self
        program = replace(self.program, changes=changes)
        return FunctionRunner(program, program.run(first), self.updated)

    @property
    def is_slow(self) -> bool:
        """Whether a run takes long enough to be worth avoiding, or sharing among workers."""
        return is_slow(self.original.result)

    @cached_property
    def is_worth_rerunning(self) -> bool:
        """Whether the baseline is quick, or its results show a sign of being undefined.

        Any other is rerun only once a step's results differ.
        """
        if not self.is_slow or real(self.program.device) or self.original.result.calls_out:
            return True
        arrays = (tensor.array for tensor in self.original.tensors().values())
        return any(
            array.itemsize == 1 or not (np.abs(as_numbers(array)) < _LEAST_POISON).all()
            for array in arrays
        )

    def runs_at(self, position: int) -> SnapshotRuns:
        """Return the runs of the snapshot at `position`. It is the same object each time."""
        if position not in self._runs:
            self._runs[position] = self._new_runs(position)
        return self._runs[position]

    def runs_of(self, snapshot: Snapshot, position: int) -> SnapshotRuns:
        """Return the runs of another snapshot, which has the signature of the one at `position`."""
        return self._new_runs(position, snapshot)

    @property
    def kernels_called(self) -> frozenset[str]:
        """The kernels that were called by the snapshots that have been run as a whole."""
        return frozenset(self._kernels_called)

    def position_of(self, runs: SnapshotRuns) -> int | None:
        """Return the position for which `runs_at` gave these runs, if it did."""
        return next((at for at, known in self._runs.items() if known is runs), None)

    def events(self, position: int, call: int, variation: Variation = PLAIN) -> Sequence[Event]:
        """Return the inner tensors of one call, or nothing if the snapshot cannot be traced."""
        key = (position, call, variation)
        if key not in self._events:
            calls = self.program.calls(position)[: call + 1]
            run = self.program.run_calls(position, calls, variation, traced=True)
            self._events[key] = () if isinstance(run, Failure) else run.calls[call].events
        return self._events[key]

    def dataflow(self, position: int, function: str | None = None) -> Graph | None:
        """Return a function's dataflow graph at `position`, or None if it cannot be read."""
        snapshot = self.program.changes[position].snapshot
        return self.context.dataflow(snapshot, function or self.program.entry)

    def nodes(self, position: int) -> list[Node]:
        """Return the nodes of all the functions that are called, as they are at `position`."""
        graphs = (self.dataflow(position, function) for function in self.program.functions)
        return [node for graph in graphs if graph for node in graph.nodes]

    @property
    def can_run_ahead(self) -> bool:
        """Whether snapshots can run on several workers at once, with no effect on each other."""
        has_effects = real(self.program.device) or self.original.result.calls_out
        return self.context.pool.size > 1 and not has_effects

    def run_ahead(self, positions: Sequence[int]) -> None:
        """Run these snapshots on all the workers at once, if that is likely to save time.

        The last snapshot has the newest kernels, so its calls go first.
        """
        program, pool, last = self.program, self.context.pool, positions[-1]
        is_worthwhile = self.is_slow or len(program.changes[last].snapshot.kernels) >= _MANY_KERNELS
        if not (is_worthwhile and self.can_run_ahead):
            return
        failures: list[Failure | None] = []

        def run(item: tuple[int, Call | None]) -> None:
            position, call = item
            if any(failures) or program.changes[position].well_formed_error is not None:
                return  # every death costs a worker, and `StepSearch` knows which runs to avoid
            if call is None:
                failures.append(self.runs_at(position).failure)
            else:
                answer = program.run_calls(position, (call,))
                failures.append(answer if isinstance(answer, Failure) else None)

        # Each worker would build the same kernels, unless their machine code is shared.
        calls = program.calls(last) if self.build_ahead(last) and not program.has_state else ()
        items = [(last, call) for call in calls], [(at, None) for at in positions]
        pool.map(run, [*items[0], *items[1]], is_heavy=True)

    def build_ahead(self, position: int) -> bool:
        """Build a slow snapshot's `codegen` kernels for all the workers. Returns whether it did."""
        pool, kernels = self.context.pool, self.program.changes[position].snapshot.kernels
        if not (self.is_slow and self.can_run_ahead and pool.shares_results):
            return False
        if position not in self._has_shared_code:
            jobs = [ShareCode(name, k) for name, k in kernels.items() if k.engine is Engine.CODEGEN]
            jobs.sort(key=lambda job: -job.kernel.source.data.size)  # the slowest first
            self._has_shared_code[position] = True in pool.map(pool.ask, jobs, is_heavy=True)
        return self._has_shared_code[position]

    def _new_runs(
        self,
        position: int,
        snapshot: Snapshot | None = None,
        plain_run: Run | Failure | None = None,
    ) -> SnapshotRuns:
        program = self.program

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            if plain_run is not None and variation == PLAIN and not swapped:
                return plain_run
            run = program.run(position, variation, swapped=swapped, snapshot=snapshot)
            if isinstance(run, Run):
                self._kernels_called |= run.kernels
                self.narrowest = narrowest([self.narrowest, run.narrowest])
            return run

        return SnapshotRuns(execute, partial(program.result_names, position, updated=self.updated))
