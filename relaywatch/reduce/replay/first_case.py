"""The first case: where to start in the recording, with which passes, and on which inputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

from relaywatch.data.device import CPU
from relaywatch.data.graph import Graph, ValueConstraint
from relaywatch.data.recipe import Maker, Recipe
from relaywatch.data.recording import CODEGEN, INPUT
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array, Tensor, Uninitialised, Value
from relaywatch.errors import UsageError
from relaywatch.execute.jobs import GetDataflow, GetSignatures, Signatures
from relaywatch.inputs.argument_sets import make_argument_sets
from relaywatch.inputs.constraints import parameter_constraints
from relaywatch.inputs.fit import UserInputs, fit_inputs
from relaywatch.inputs.generate import CannotGenerate, Style
from relaywatch.inputs.signature_changes import Bindings
from relaywatch.ir.compat.devices import target_of
from relaywatch.ir.editing.runners import plain_target, whole_build
from relaywatch.ir.passes.builtin import default_makers
from relaywatch.ir.passes.to_source import spell
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case, Pass
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.saved_run import SavedRun

_MOST_EARLIER_STARTS = 2
_MOST_CALLS = 4  # of one kernel
_Inputs = tuple[Value, ...]


class Starts:
    """Each generator gives cases to try, the likeliest and simplest first."""

    def __init__(self, run: SavedRun, oracle: Oracle) -> None:
        self._run, self._oracle, self._steps = run, oracle, run.module.steps
        self._name, self._position = run.finding.pass_name, run.position
        target = run.module.target
        self.target = plain_target() if target is None else spell(target_of(target))
        self.device = CPU if target is None else target.device_kind

    def replayed(self) -> Iterator[Case]:
        if self._name == INPUT:
            yield from self._cases(self._run.snapshot_before(0), [()])
            return
        yield from self._of_one_kernel()
        for start in self._graph_starts():
            yield from self._cases(self._run.snapshot_before(start), list(self._chains(start)))
        expression, imports = whole_build(self.target)
        recipe = replace(self._recipe(min(self._position, len(self._steps) - 1)), target=None)
        build = Pass(self._name, Maker(expression, imports), recipe, is_whole_build=True)
        yield from self._cases(self._run.snapshot_before(0), [(build,)])

    def as_recorded(self) -> Iterator[Case]:
        """With the recorded module in place of the pass."""
        before, after = self.modules()
        for kernel in self._kernels() if after else ():
            if after and kernel in after.kernels and kernel in before.kernels:
                for case in self._kernel_cases(kernel, self._position, [()]):
                    yield replace(case, after=_only(after, kernel))
        for case in self._cases(before, [()]) if after else ():
            yield replace(case, after=after)

    def modules(self) -> tuple[Snapshot, Snapshot | None]:
        is_a_pass = 0 <= self._position < len(self._steps)
        after = getattr(self._steps[self._position], "snapshot", None) if is_a_pass else None
        return self._run.snapshot_before(self._position), after

    def _graph_starts(self) -> Iterator[int]:
        """Just before the culprit; before that if the module cannot be cut or printed there."""
        position, changes = self._position, self._run.changes(0)
        usable = (at for at in [position, *reversed(changes)] if self._can_edit(at))
        inside = position  # a pass's own change comes after those of the passes inside it
        while inside and self._name in (self._steps[inside - 1].parents or ()):
            inside -= 1
        # Saving a module can mend it, and then the fault needs the passes that spoiled it.
        earlier = changes[: -1 - _MOST_EARLIER_STARTS : -1]
        yield from dict.fromkeys([*islice(usable, 1), position, inside, *earlier])

    def _can_edit(self, position: int) -> bool:
        snapshot = self._run.snapshot_before(position)
        try:
            for signature in self._entries(snapshot)[:1] if snapshot.graph else ():
                self._oracle.server.call(tasks.sketch, snapshot, signature.name)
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
        if self._name == CODEGEN:
            yield tuple(earlier)
        else:
            yield from ((*earlier, way) for way in self._ways(self._position))

    def _ways(self, position: int) -> list[Pass]:
        """Captured arguments may be those of a pass round it, so its own defaults come first."""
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
        return self._oracle.server.call(default_makers, target)

    def _kernels(self) -> list[str]:
        """Those that may be to blame, if the culprit works on loops."""
        before, after = self.modules()
        if after is not None and after.graph != before.graph:
            return []
        if (kernel := self._run.finding.kernel) in before.kernels:
            return [str(kernel)]
        on_loops = before.graph is None or self._name.startswith(("tir.", "tirx.", "s_tir."))
        return list(before.kernels) if on_loops else []

    def _of_one_kernel(self) -> Iterator[Case]:
        for kernel in self._kernels():
            starts = [self._position, *reversed(self._run.changes(0))]
            starts = [at for at in starts if kernel in self._run.snapshot_before(at).kernels]
            runnable = [at for at in starts if self._entries(self._alone(at, kernel))]
            readable = (at for at in runnable if self._parses(self._alone(at, kernel)))
            for start in dict.fromkeys([*islice(readable, 1), *runnable[:1]]):
                yield from self._kernel_cases(kernel, start, list(self._chains(start, kernel)))

    def _alone(self, position: int, kernel: str) -> Snapshot:
        return _only(self._run.snapshot_before(position), kernel)

    def _parses(self, snapshot: Snapshot) -> bool:
        with suppress(TaskFailed):
            return self._oracle.server.call(tasks.listing, snapshot) is not None
        return False

    def _kernel_cases(
        self, kernel: str, start: int, chains: list[tuple[Pass, ...]]
    ) -> Iterator[Case]:
        snapshot = self._alone(start, kernel)
        signatures = self._entries(snapshot)
        calls = self._calls_of(kernel, start, signatures[0]) if signatures and chains else []
        calls += [inputs for each in signatures for inputs in self._inputs(snapshot, each)]
        for chain in chains:
            yield from (Case(snapshot, kernel, inputs, chain) for inputs in dict.fromkeys(calls))

    def _calls_of(self, kernel: str, start: int, signature: Signature) -> list[_Inputs]:
        """What the kernel really received, while the graph was as it is at `start`."""
        graph = self._run.snapshot_before(start).graph
        states = (self._run.snapshot_before(at) for at in range(start + 1))
        base = next(snapshot for snapshot in states if snapshot.graph == graph)
        found = []
        for entry in self._entries(base) if graph else ():
            for inputs in self._inputs(base, entry):
                result = self._oracle.run(base, entry.name, inputs, record_kernel_calls=True)
                calls = [c for name, c in (result.kernel_calls if result else ()) if name == kernel]
                found += [_as_inputs(call.arguments, signature) for call in calls[:_MOST_CALLS]]
        return [inputs for inputs in found if len(inputs) == len(signature.parameters)]

    def _cases(self, snapshot: Snapshot, chains: list[tuple[Pass, ...]]) -> Iterator[Case]:
        for chain in chains:
            for entry in self._entries(snapshot):
                for inputs in self._inputs(snapshot, entry):
                    yield Case(snapshot, entry.name, inputs, chain)

    def _entries(self, snapshot: Snapshot) -> list[Signature]:
        description = self._oracle.pool.ask(GetSignatures(snapshot))
        known = description.signatures if isinstance(description, Signatures) else {}
        if (wanted := self._run.options.entry or "main") in known:
            return [known[wanted]]
        return [each for each in known.values() if each.is_public] or list(known.values())

    def _inputs(self, snapshot: Snapshot, signature: Signature) -> list[_Inputs]:
        """The run's own, by name. Those that a pass has renamed or reshaped are generated."""
        graph, options = (
            self._oracle.pool.ask(GetDataflow(snapshot, signature.name)),
            self._run.options,
        )
        needs = (
            parameter_constraints(graph)
            if isinstance(graph, Graph)
            else [ValueConstraint()] * len(signature.parameters)
        )
        found = []
        for arrays in self._run.inputs:
            given = _fitting(arrays, signature)
            given.sizes = {**options.sizes, **given.sizes}
            with suppress(CannotGenerate):
                found.append(
                    make_argument_sets(
                        signature, given, Bindings(), needs, options.seed, Style()
                    ).inputs[0]
                )
        return list(dict.fromkeys(found))


def _fitting(arrays: dict[str, Array], signature: Signature) -> UserInputs:
    fitting: dict[str, Array] = {}
    for name, array in arrays.items():
        with suppress(UsageError):
            fit_inputs({**fitting, name: array}, signature)
            fitting[name] = array
    return fit_inputs(fitting, signature)


def _only(snapshot: Snapshot, kernel: str) -> Snapshot:
    return Snapshot(None, {kernel: snapshot.kernels[kernel]})


def _as_inputs(arguments: _Inputs, signature: Signature) -> _Inputs:
    return tuple(
        Uninitialised(value.shape, value.dtype)
        if parameter.access == "out" and isinstance(value, Tensor)
        else value
        for value, parameter in zip(arguments, signature.parameters, strict=False)
    )
