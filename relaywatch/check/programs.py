"""The snapshots of one module as programs: one entry function, on one trial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise

from relaywatch.check.context import Context
from relaywatch.check.feeds import Feed
from relaywatch.check.trial import Trial
from relaywatch.check.version import PLAIN, Version
from relaywatch.data.device import CPU, Device
from relaywatch.data.graph import Event, Graph
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.jobs import Call, Failure, Outline, Run, RunProgram, Variation

_SLOW_SECONDS = 0.3
_MANY_KERNELS = 16


@dataclass(frozen=True)
class Stage:
    """The module after a step that changed it. `position` counts all the module's steps."""

    position: int
    pass_name: str
    snapshot: Snapshot
    is_loop_level: bool = False
    is_interim: bool = False
    flaw: str | None = None  # only if the module before it had none


class Programs:
    def __init__(
        self,
        context: Context,
        stages: Sequence[Stage],
        feeds: Mapping[int, Feed],
        trial: Trial,
        device: Device | None,
    ) -> None:
        """`stages[0]` is the original."""
        self.device = device
        self.context, self.trial = context, trial
        self.stages = {stage.position: stage for stage in stages}
        self.entry = trial.signature.name
        self.usual_seconds: float | None = None
        self._feeds = feeds
        self._start = stages[0].position
        self.updated: Sequence[int] = ()
        self._versions: dict[int, Version] = {}
        self._interpreted: set[str] = set()
        self._events: dict[tuple[int, int, Variation], Sequence[Event]] = {}
        self._recording = {
            earlier.position
            for earlier, stage in pairwise(stages)
            if stage.is_loop_level and (earlier is stages[0] or not earlier.is_loop_level)
        }

    @property
    def original(self) -> Version:
        return self.version(self._start)

    @property
    def seconds_allowed(self) -> float:
        return self.context.seconds_allowed(self.usual_seconds)

    @property
    def is_on_gpu(self) -> bool:
        return self.device is not None and self.device.kind != CPU

    @property
    def is_slow(self) -> bool:
        """Whether a run takes long enough to be worth sparing, or sharing among workers."""
        return self.original.result.seconds > _SLOW_SECONDS

    def run_ahead(self, positions: Sequence[int]) -> None:
        """On all the workers. The last snapshot has the newest kernels, so its calls go first."""
        pool = self.context.pool
        is_worthwhile = (
            self.is_slow or len(self.stages[positions[-1]].snapshot.kernels) >= _MANY_KERNELS
        )
        if self.device or pool.size < 2 or not is_worthwhile or self.original.result.calls_out:
            return
        failures: list[Failure | None] = []

        def run(item: tuple[int, Call | None]) -> None:
            position, call = item
            if any(failures) or self.stages[position].flaw is not None:
                return  # every death costs a worker, and the walk knows which to spare
            if call is None:
                failures.append(self.version(position).failure)
            else:
                answer = self.run_calls(position, (call,))
                failures.append(answer if isinstance(answer, Failure) else None)

        halves = self.calls(positions[-1]) if pool.shares_results and self.is_slow else ()
        items = [(positions[-1], call) for call in halves], [(at, None) for at in positions]
        pool.map(run, [*items[0], *items[1]], is_heavy=True)

    def move_to(self, device: Device | None) -> None:
        self.device, self._versions, self._events = device, {}, {}

    def at_home(self) -> Programs:
        """The same programs, on this machine's CPU."""
        home = copy(self)
        home.move_to(None)
        return home

    def rescue_original(self) -> None:
        """A kernel that dies may be sound, and broken by the lowering that every snapshot gets."""
        failure, snapshot = self.original.failure, self.stages[self._start].snapshot
        if failure is not None and failure.kernel in snapshot.kernels:
            compiled = self._versions.pop(self._start)
            self._interpreted = {str(failure.kernel)}
            if self.original.failure is not None:
                self._interpreted, self._versions[self._start] = set(), compiled

    def watch_updated_inputs(self) -> None:
        """An input that the original changes is one of its results. Others may be overwritten."""
        parameters = self.trial.signature.parameters
        self.updated = [
            index
            for index, parameter in enumerate(parameters)
            if parameter.access != "in"
            or any(
                call.arguments[index] not in (None, inputs[index])
                for call, inputs in zip(self.original.result.calls, self.trial.inputs, strict=True)
            )
        ]
        self.original.argument_names = self._argument_names(self._start)
        self.usual_seconds = self.original.result.seconds

    def version(self, position: int) -> Version:
        if position not in self._versions:
            self._versions[position] = self.version_of(self.stages[position].snapshot, position)
        return self._versions[position]

    def version_of(self, snapshot: Snapshot, position: int) -> Version:
        """`snapshot` has the signature that the module has at `position`."""

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            calls = self.calls(position, swapped=swapped)
            record = position in self._recording and not (variation.wide or variation.nudge)
            job = RunProgram(snapshot, self.entry, calls, variation, False, record, _SLOW_SECONDS)
            return self._ask(job)

        return Version(execute, self._argument_names(position))

    def position_of(self, version: Version) -> int | None:
        return next((at for at, known in self._versions.items() if known is version), None)

    def calls(self, position: int, *, swapped: bool = False) -> tuple[Call, ...]:
        return self.trial.calls(self._feeds[position], swapped=swapped)

    def run_calls(
        self, position: int, calls: tuple[Call, ...], variation: Variation = PLAIN
    ) -> Run | Failure:
        return self._ask(RunProgram(self.stages[position].snapshot, self.entry, calls, variation))

    def events(self, position: int, call: int, variation: Variation = PLAIN) -> Sequence[Event]:
        """Empty if the snapshot cannot be traced."""
        key = (position, call, variation)
        if key not in self._events:
            calls = self.calls(position)[: call + 1]
            job = RunProgram(self.stages[position].snapshot, self.entry, calls, variation)
            run = self._ask(replace(job, traced=True))
            self._events[key] = () if isinstance(run, Failure) else run.calls[call].events
        return self._events[key]

    def graph(self, position: int) -> Graph | None:
        graph = self.context.pool.ask(Outline(self.stages[position].snapshot, self.entry))
        return graph if isinstance(graph, Graph) else None

    def _argument_names(self, position: int) -> dict[int, str]:
        parameters, sources = self.trial.signature.parameters, self._feeds[position].sources
        return {
            place: parameters[source].name
            for place, source in enumerate(sources)
            if isinstance(source, int) and source in self.updated
        }

    def _ask(self, job: RunProgram) -> Run | Failure:
        kernels = job.snapshot.kernels
        interpreted = {
            name: kernels[name].run_by(Engine.INTERPRETER)
            for name in self._interpreted & set(kernels)
        }
        job = replace(job, snapshot=job.snapshot.with_kernels(interpreted), device=self.device)
        answer: Run | Failure = self.context.pool.ask(job, self.seconds_allowed)
        return answer
