"""Runs the snapshots of one entry function on demand, and keeps their results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from relaywatch.check.executions.program import FunctionProgram, is_slow
from relaywatch.check.executions.shared_code import MANY_KERNELS, share_code_jobs
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.data.device import real
from relaywatch.data.dtypes import narrowest
from relaywatch.data.execution import PLAIN, Call, Run, Variation
from relaywatch.data.graph import Event, Graph, Node
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.failure import Failure
from relaywatch.judge.distance import as_numbers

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
        is_worthwhile = self.is_slow or len(program.changes[last].snapshot.kernels) >= MANY_KERNELS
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

        self.build_ahead(last)
        calls = self._calls_apart(last)
        # Once its calls are made, the last snapshot's whole run finds their results in the cache.
        whole = positions[:-1] if calls else positions
        items = [(last, call) for call in calls], [(at, None) for at in whole]
        pool.map(run, [*items[0], *items[1]], is_heavy=True)

    def start_last(self) -> None:
        """Have spare workers start on the `codegen` snapshot, which is the slowest to run."""
        program = self.program
        last = program.changes[max(program.changes)]
        if self._shares_code(last.position):
            pool, calls = self.context.pool, self._calls_apart(last.position)
            pool.start([partial(pool.ask, job) for job in share_code_jobs(last.snapshot)])
            # The last call is first, since it is the one that single kernels are checked on.
            pool.start([partial(program.run_calls, last.position, (c,)) for c in reversed(calls)])

    def build_ahead(self, position: int) -> None:
        """Build a slow snapshot's `codegen` kernels, so that no two workers build the same."""
        pool, snapshot = self.context.pool, self.program.changes[position].snapshot
        if self._shares_code(position):
            pool.map(pool.ask, share_code_jobs(snapshot)[::-1], is_heavy=True)

    @property
    def shares_work(self) -> bool:
        """Whether runs are slow, and a worker can save another the time of one."""
        return self.is_slow and self.can_run_ahead and self.context.pool.shares_results

    def _shares_code(self, position: int) -> bool:
        kernels = self.program.changes[position].snapshot.kernels.values()
        is_for_codegen = any(kernel.engine is Engine.CODEGEN for kernel in kernels)
        return is_for_codegen and self.shares_work and self.program.device is None

    def _calls_apart(self, position: int) -> Sequence[Call]:
        """The calls of a snapshot, if each is worth a worker of its own."""
        are_apart = self.shares_work and not self.program.has_state
        return self.program.calls(position) if are_apart else ()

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
