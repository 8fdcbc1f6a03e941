"""One kernel through a run of loop-level steps, on the tensors that it really received."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from relaywatch.check.comparison import History, compare, restores_original
from relaywatch.check.context import Context
from relaywatch.check.graph_steps import RESTORED
from relaywatch.check.outcome import Exhibits, Outcome, outcome_of
from relaywatch.check.races import KNOWN_FAULT, LIKELY_RACE, may_be_known_fault, racing
from relaywatch.check.symptoms import memory_symptom
from relaywatch.check.version import Version
from relaywatch.check.walk import Walk
from relaywatch.data.device import CPU, Device
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.execute.jobs import Failure, KernelCall, Run, RunKernel, Trouble, Variation
from relaywatch.results import Status, WrongTensor

_INTERPRETED_CALLS = 4
_START = -1


@dataclass(frozen=True)
class Samples:
    """`swapped` gives the same calls from a run with the other fills."""

    calls: tuple[KernelCall, ...]
    swapped: Callable[[], tuple[KernelCall, ...]]

    @property
    def are_small(self) -> bool:
        return all(call.is_small for call in self.calls)

    def first(self, count: int) -> Samples:
        return Samples(self.calls[:count], lambda: self.swapped()[:count])


def check_kernel(
    context: Context,
    name: str,
    start: Kernel,
    changes: Mapping[int, Kernel | None],
    samples: Samples,
    device: Device | None = None,
) -> tuple[dict[int, Outcome], Engine]:
    """The outcome of each change, and the engine whose results they rest on.

    Compiled snapshots all pass through the mandatory lowering and LLVM, and so share their bugs.
    The interpreter does not. It takes over where the two disagree.
    """
    kernels = {_START: start, **changes}

    def chain(engine: Engine, calls: Samples = samples, place: Device | None = None) -> _Chain:
        return _Chain(context, name, kernels, calls, engine, place)

    compiled, interpreted = chain(Engine.MINIMAL), chain(Engine.INTERPRETER)
    if device is not None:
        there = chain(Engine.MINIMAL, place=device).walk()
        return _with_cpus_opinion(there, compiled, device), Engine.MINIMAL
    few = samples.first(_INTERPRETED_CALLS)
    opinions = [chain(Engine.MINIMAL, few), chain(Engine.INTERPRETER, few)]
    if (
        samples.are_small
        and _disagree(opinions, _START)
        and not interpreted.version(_START).failure
    ):
        return interpreted.walk(), Engine.INTERPRETER
    outcomes = compiled.walk()
    blamed = next((at for at, outcome in outcomes.items() if outcome.status.is_wrong), None)
    suspect = None if blamed is None else kernels[blamed]
    if blamed is None or suspect is None:
        return outcomes, Engine.MINIMAL
    if suspect.engine is Engine.CODEGEN:
        # A stray access may do harm only in the real build. The interpreter checks each one.
        earlier = interpreted.walk() if samples.are_small else {}
        if any(outcome.status.is_wrong for at, outcome in earlier.items() if at < blamed):
            return earlier, Engine.INTERPRETER
        if outcomes[blamed].status is Status.CRASH:  # only it has run the argument checks
            return chain(Engine.ASSERTING).walk(), Engine.ASSERTING
    elif (
        samples.are_small
        and _disagree([compiled, interpreted], blamed)
        and not interpreted.version(_START).failure
    ):
        return interpreted.walk(), Engine.INTERPRETER
    return outcomes, Engine.MINIMAL


def _disagree(chains: Sequence[_Chain], position: int) -> bool:
    compiled, interpreted = (chain.version(position) for chain in chains)
    if interpreted.failure or compiled.failure:
        return not interpreted.failure
    if compiled.result.calls[0].outputs:
        return False  # the interpreter does not report a returned value
    return compare(History([interpreted]), compiled.narrow_only()).status.is_wrong


def _with_cpus_opinion(
    found: dict[int, Outcome], here: _Chain, device: Device
) -> dict[int, Outcome]:
    """A snapshot cannot run on a device without some lowering, which may be what is wrong."""
    blamed = next((at for at, outcome in found.items() if outcome.status.is_wrong), None)
    if blamed is None:
        return found
    start, suspect = here.version(_START), here.version(blamed)
    if start.failure or suspect.failure or compare(History([start]), suspect).status.is_wrong:
        return found
    if device.kind == CPU:
        opinion = "it is right on this machine, so suspect the remote one's code generator too"
    else:
        opinion = (
            "it is right on the CPU with its threads run in turn, so either they race, or TVM's "
            f"later lowering for {device.kind} is at fault"
        )
    reason = "; ".join(filter(None, [found[blamed].reason, opinion]))
    return {**found, blamed: replace(found[blamed], reason=reason)}


class _Chain:
    """Implements `walk.Subject`."""

    def __init__(
        self,
        context: Context,
        name: str,
        kernels: Mapping[int, Kernel | None],
        samples: Samples,
        engine: Engine,
        device: Device | None,
    ) -> None:
        self._device = device
        self._context, self._name, self._kernels = context, name, kernels
        self._samples, self._engine = samples, engine
        self._versions: dict[int, Version] = {}
        self._usual_seconds: float | None = None

    def walk(self) -> dict[int, Outcome]:
        start = self.version(_START)
        positions = [position for position in self._kernels if position != _START]
        if failure := start.failure:
            reason = f"kernel {self._name} could not be run by itself: {failure.reason}"
            return dict.fromkeys(positions, Outcome(Status.SKIPPED, reason))
        self._usual_seconds = start.result.seconds
        walk = Walk(self, start, self._context.options.mode)
        walk.visit(positions)
        return walk.outcomes

    def version(self, position: int) -> Version:
        kernel = self._kernels[position]

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            if kernel is None:
                return Failure(Trouble.ILL_FORMED, "a kernel that is called is gone", self._name)
            calls = self._samples.swapped() if swapped else self._samples.calls
            job = RunKernel(self._name, kernel.run_by(self._engine), calls, variation, self._device)
            answer: Run | Failure = self._context.pool.ask(job, self._seconds_allowed)
            return answer

        return self._versions.setdefault(position, Version(execute, None))

    @property
    def _seconds_allowed(self) -> float:
        return self._context.seconds_allowed(self._usual_seconds)

    def obstacle(self, position: int, history: History) -> Outcome | None:
        failure = self.version(position).failure
        if failure is None:
            return None
        return outcome_of(failure, self._usual_seconds or 0.0, self._seconds_allowed)

    def judge(self, position: int, history: History) -> Outcome:
        after = self.version(position)
        is_on_gpu = self._device is not None and self._device.kind != CPU
        race = racing(history, after) if is_on_gpu else None
        comparison = race or compare(history, after)
        if comparison.status is Status.EXACT:
            return Outcome(Status.EXACT)
        if comparison.status is Status.DRIFT and not race and restores_original(history, after):
            return Outcome(Status.ROUNDING, RESTORED)
        telling = [r for r in comparison.telling if r.ruling.status is comparison.status]
        if not telling:
            return Outcome(comparison.status, comparison.mismatch, kernel=self._name)
        ruled = telling[-1]  # outputs come last
        tensor = WrongTensor(ruled.slot.name, self._name, ruled.figures)
        symptom = memory_symptom(after, ruled) if comparison.status is Status.DRIFT else None
        symptom = LIKELY_RACE if race else symptom
        races_again = is_on_gpu and history.is_tainted and symptom == LIKELY_RACE
        if races_again or ((is_on_gpu or symptom) and may_be_known_fault(history, comparison)):
            return Outcome(Status.SKIPPED, KNOWN_FAULT)
        return Outcome(
            comparison.status,
            symptom,
            kernel=self._name,
            tensor=tensor,
            exhibits=Exhibits([ruled]),
        )
