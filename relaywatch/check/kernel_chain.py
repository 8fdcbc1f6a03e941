"""One kernel through a run of loop-level steps, on the tensors that it really received."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from relaywatch.check.comparison import History, compare, restores_original
from relaywatch.check.context import Context
from relaywatch.check.graph_steps import RESTORED
from relaywatch.check.outcome import Exhibits, Outcome, outcome_of
from relaywatch.check.symptoms import memory_symptom
from relaywatch.check.version import WIDE, Version
from relaywatch.check.walk import Walk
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
) -> tuple[dict[int, Outcome], Engine]:
    """The outcome of each change, and the engine whose results they rest on.

    Compiled snapshots all pass through the mandatory lowering and LLVM, and so share their bugs.
    The interpreter does not. It takes over where the two disagree.
    """
    kernels = {_START: start, **changes}

    def chain(engine: Engine, calls: Samples = samples) -> _Chain:
        return _Chain(context, name, kernels, calls, engine)

    compiled, interpreted = chain(Engine.MINIMAL), chain(Engine.INTERPRETER)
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

    def narrow_only(variation: Variation, swapped: bool) -> Run | Failure:
        # In float64 the lowering of narrow types is not needed, and its bugs would vanish.
        if variation == WIDE:
            return Failure(Trouble.UNSUPPORTED, "not widened")
        return compiled.run(variation, swapped=swapped)

    return compare(History([interpreted]), Version(narrow_only, None)).status.is_wrong


class _Chain:
    """Implements `walk.Subject`."""

    def __init__(
        self,
        context: Context,
        name: str,
        kernels: Mapping[int, Kernel | None],
        samples: Samples,
        engine: Engine,
    ) -> None:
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
            job = RunKernel(self._name, kernel.run_by(self._engine), calls, variation)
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
        comparison = compare(history, after)
        if comparison.status is Status.EXACT:
            return Outcome(Status.EXACT)
        if comparison.status is Status.DRIFT and restores_original(history, after):
            return Outcome(Status.ROUNDING, RESTORED)
        telling = [r for r in comparison.telling if r.ruling.status is comparison.status]
        if not telling:
            return Outcome(comparison.status, comparison.mismatch, kernel=self._name)
        ruled = telling[-1]  # outputs come last
        tensor = WrongTensor(ruled.slot.name, self._name, ruled.figures)
        symptom = memory_symptom(after, ruled) if comparison.status is Status.DRIFT else None
        return Outcome(
            comparison.status, symptom, kernel=self._name, tensor=tensor, exhibits=Exhibits([ruled])
        )
