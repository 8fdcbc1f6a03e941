"""Proposes first cases: where to start in the recording, with which passes and which inputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

from relaywatch.data.device import CPU
from relaywatch.data.recipe import Maker, Recipe
from relaywatch.data.snapshot import Snapshot
from relaywatch.ir.compat.devices import target_of
from relaywatch.ir.dialects import dialect_of_snapshot
from relaywatch.ir.editing.kernel_runners import plain_target
from relaywatch.ir.passes.builtin import default_makers
from relaywatch.ir.passes.to_source import as_source
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case, Pass
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.case_inputs import CaseInputs
from relaywatch.reduce.replay.saved_run import SavedRun
from relaywatch.reduce.replay.without_state import cases_without_state
from relaywatch.reduce.runner import CaseRunner
from relaywatch.results import FindingKind, StepKind

_MOST_EARLIER_STARTS = 2


class FirstCases:
    """Yields cases that may reproduce a saved run's failure, the likeliest and simplest first."""

    def __init__(self, run: SavedRun, runner: CaseRunner) -> None:
        self._run, self._runner, self._steps = run, runner, run.module.steps
        self._inputs = CaseInputs(run, runner)
        self._name, self._position = run.finding.pass_name, run.position
        target = run.module.target
        self.target = plain_target() if target is None else as_source(target_of(target))
        self.device = CPU if target is None else target.device_kind

    def replayed(self) -> Iterator[Case]:
        """Yield cases that apply the culprit again: to a kernel, the module or a whole build."""
        if self._run.step_kind is StepKind.INPUT:
            yield from self._cases(self._run.snapshot_before(0), [()])
            return
        # A script can run the code generator by itself only on one kernel for the CPU.
        build_failed = self._run.finding.kind is FindingKind.BUILD_FAILED
        if self.device == CPU or not build_failed:
            yield from self._of_one_kernel()
        for start in () if build_failed else self._graph_starts():
            yield from self._cases(self._run.snapshot_before(start), list(self._chains(start)))
        original = self._run.snapshot_before(0)
        maker = dialect_of_snapshot(original).repro_source.whole_build(self.target)
        recipe = replace(self._recipe(min(self._position, len(self._steps) - 1)), target=None)
        build = Pass(self._name, maker, recipe, is_whole_build=True)
        yield from self._cases(original, [(build,)])

    def as_recorded(self) -> Iterator[Case]:
        """Yield cases that use the culprit's recorded result, and do not apply it again."""
        before, after = self.modules()
        for kernel in self._kernels() if after else ():
            if after and kernel in after.kernels and kernel in before.kernels:
                for case in self._kernel_cases(kernel, self._position, [()]):
                    yield replace(case, after=_only(after, kernel))
        for case in self._cases(before, [()]) if after else ():
            yield replace(case, after=after)

    def modules(self) -> tuple[Snapshot, Snapshot | None]:
        """Return the module before the culprit, and the one after it if that was recorded."""
        is_a_pass = 0 <= self._position < len(self._steps)
        after = getattr(self._steps[self._position], "snapshot", None) if is_a_pass else None
        return self._run.snapshot_before(self._position), after

    def _graph_starts(self) -> Iterator[int]:
        """Yield positions to start at: the latest whose module can be cut, then others."""
        position, changes = self._position, self._run.changes(0)
        usable = (at for at in [position, *reversed(changes)] if self._can_edit(at))
        inside = position  # a pass's own change comes after those of the passes inside it
        while inside and self._name in (self._steps[inside - 1].parents or ()):
            inside -= 1
        # Saving a module can repair it, and then the fault needs the passes that broke it.
        earlier = changes[: -1 - _MOST_EARLIER_STARTS : -1]
        yield from dict.fromkeys([*islice(usable, 1), position, inside, *earlier])

    def _can_edit(self, position: int) -> bool:
        snapshot = self._run.snapshot_before(position)
        try:
            for signature in self._inputs.entries(snapshot)[:1] if snapshot.graph else ():
                self._runner.server.call(tasks.sketch, snapshot, signature.name)
        except TaskFailed:
            return False
        return True

    def _chains(self, start: int, kernel: str | None = None) -> Iterator[tuple[Pass, ...]]:
        earlier = []
        for at in self._run.changes(start):
            before, after = (self._run.snapshot_before(n) for n in (at, at + 1))
            is_inside = self._name in self._steps[at].parents
            if not is_inside and (
                not kernel or before.kernels.get(kernel) != after.kernels.get(kernel)
            ):
                if not (ways := self._ways(at)):
                    return
                earlier.append(ways[0])
        if self._run.step_kind is StepKind.CODEGEN:
            yield tuple(earlier)
        else:
            yield from ((*earlier, way) for way in self._ways(self._position))

    def _ways(self, position: int) -> list[Pass]:
        """Return the ways to make a step's pass.

        Captured arguments may be those of an enclosing pass, so its own defaults come before those.
        """
        step, recipe = self._steps[position], self._recipe(position)
        own = [maker for maker in recipe.makers if not maker.is_outer]
        outer = [maker for maker in recipe.makers if maker.is_outer]
        outer += [
            m
            for name in reversed(step.parents)
            for m in self._defaults.get(name, ())[:1]
            if name != "sequential"
        ]
        makers = dict.fromkeys([*own, *self._defaults.get(step.pass_name, ()), *outer])
        return [Pass(step.pass_name, maker, recipe) for maker in makers]

    def _recipe(self, position: int) -> Recipe:
        return (self._steps[position].recipe if self._steps else None) or Recipe()

    @cached_property
    def _defaults(self) -> dict[str, list[Maker]]:
        target = self.target
        if not target.startswith("tvm."):
            target = f"tvm.target.Target({target}, host={target})"
        return self._runner.server.call(default_makers, target)

    def _kernels(self) -> list[str]:
        """Return the kernels that may be to blame, if the culprit is a TIR pass."""
        before, after = self.modules()
        if after is not None and after.graph != before.graph:
            return []
        if (kernel := self._run.finding.kernel) in before.kernels:
            return [str(kernel)]
        is_tir_pass = before.graph is None or self._name.startswith(("tir.", "tirx.", "s_tir."))
        return list(before.kernels) if is_tir_pass else []

    def _of_one_kernel(self) -> Iterator[Case]:
        for kernel in self._kernels():
            starts = [self._position, *reversed(self._run.changes(0))]
            starts = [at for at in starts if kernel in self._run.snapshot_before(at).kernels]
            runnable = [at for at in starts if self._inputs.entries(self._alone(at, kernel))]
            readable = (at for at in runnable if self._parses(self._alone(at, kernel)))
            for start in dict.fromkeys([*islice(readable, 1), *runnable[:1]]):
                yield from self._kernel_cases(kernel, start, list(self._chains(start, kernel)))

    def _alone(self, position: int, kernel: str) -> Snapshot:
        return _only(self._run.snapshot_before(position), kernel)

    def _parses(self, snapshot: Snapshot) -> bool:
        with suppress(TaskFailed):
            return self._runner.server.call(tasks.listing, snapshot) is not None
        return False

    def _kernel_cases(
        self, kernel: str, start: int, chains: list[tuple[Pass, ...]]
    ) -> Iterator[Case]:
        snapshot = self._alone(start, kernel)
        signatures = self._inputs.entries(snapshot)
        calls = (
            self._inputs.from_kernel_calls(kernel, start, signatures[0])
            if signatures and chains
            else []
        )
        calls += [
            inputs for each in signatures for inputs in self._inputs.for_function(snapshot, each)
        ]
        for chain in chains:
            yield from (Case(snapshot, kernel, inputs, chain) for inputs in dict.fromkeys(calls))

    def _cases(self, snapshot: Snapshot, chains: list[tuple[Pass, ...]]) -> Iterator[Case]:
        for chain in chains:
            if self._run.has_state:
                yield from self._of_the_calls(snapshot, chain)
            for entry in self._inputs.entries(snapshot):
                for inputs in self._inputs.for_function(snapshot, entry):
                    yield Case(snapshot, entry.name, inputs, chain)

    def _of_the_calls(self, snapshot: Snapshot, chain: tuple[Pass, ...]) -> Iterator[Case]:
        """Yield single calls that need no state, and then the whole sequence."""
        calls = self._run.calls
        if chain:  # a recorded result could not be cut alike
            found = cases_without_state(self._runner, snapshot, calls)
            yield from (replace(case, passes=chain) for case in found)
        yield Case(snapshot, str(self._run.finding.function), (), chain, calls=calls)


def _only(snapshot: Snapshot, kernel: str) -> Snapshot:
    return Snapshot(None, {kernel: snapshot.kernels[kernel]})
