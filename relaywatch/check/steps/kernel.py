"""Checks one kernel through a series of TIR steps, on the tensors that it really received."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.gpu.races import KNOWN_FAULT, may_be_known_fault, racing
from relaywatch.check.gpu.second_opinion import with_second_opinion
from relaywatch.check.steps.comparison import History, compare, restores_original
from relaywatch.check.steps.graph import RESTORED
from relaywatch.check.steps.outcome import (
    ComparedValues,
    Outcome,
    baseline_skip,
    confirmed,
    outcome_of,
    skipped,
)
from relaywatch.check.steps.search import StepSearch
from relaywatch.check.steps.symptoms import (
    LIKELY_RACE,
    memory_symptom,
    mismatch_symptom,
    with_symptom,
)
from relaywatch.data.device import SIMULATED, Device, real
from relaywatch.data.execution import KernelCall, Run, Variation
from relaywatch.data.recording import Skip
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import RunKernel
from relaywatch.options import Mode
from relaywatch.results import FindingKind, SkipCode, Status, WrongTensor

_INTERPRETED_CALLS = 4
_BESIDE_A_GPU = replace(SIMULATED, most_stores=5_000_000)
_START = -1
_FAULTS = (FailureKind.RAISED, FailureKind.OUT_OF_BOUNDS)
_BUILD_ERRORS = (FailureKind.NOT_BUILT, FailureKind.ILL_FORMED, FailureKind.DIED)


@dataclass(frozen=True)
class KernelCalls:
    """The recorded calls of one kernel. `swapped` gives them with the other poison bytes."""

    calls: tuple[KernelCall, ...]
    swapped: Callable[[], tuple[KernelCall, ...]]

    @property
    def are_small(self) -> bool:
        """Whether the interpreter can run them all."""
        return all(call.is_small for call in self.calls)

    def first(self, count: int) -> KernelCalls:
        """Return only the first `count` calls."""
        return KernelCalls(self.calls[:count], lambda: self.swapped()[:count])


def check_kernel(
    context: Context,
    name: str,
    start: Kernel,
    changes: Mapping[int, Kernel | None],
    steps: Mapping[int, ChangedStep],
    recorded: KernelCalls,
    device: Device | None = None,
) -> tuple[dict[int, Outcome], Engine]:
    """Return the outcome of each change by position, and the engine that gave those results.

    Compiled snapshots all pass through the minimal lowering and LLVM, and so share their bugs. The
    interpreter does not, so it is believed where the two disagree.
    """
    kernels = {_START: start, **changes}

    def steps_on(
        engine: Engine, calls: KernelCalls = recorded, place: Device | None = None
    ) -> _KernelSteps:
        return _KernelSteps(context, name, kernels, steps, calls, engine, place)

    compiled = steps_on(Engine.MINIMAL)
    interpreted = compiled.interpreted
    has_threads = any(kernel.has_threads for kernel in kernels.values() if kernel)
    if device is not None and device.is_simulated and has_threads:
        return steps_on(Engine.MINIMAL, place=device).search(), Engine.MINIMAL
    if device is not None and not device.is_simulated:
        found = _with_cpu_result(steps_on(Engine.MINIMAL, place=device).search(), compiled, device)
        if device.is_gpu and has_threads and recorded.are_small:
            simulated = steps_on(Engine.MINIMAL, recorded.first(1), _BESIDE_A_GPU)
            found = with_second_opinion(found, simulated.search("bisect"))
        return found, Engine.MINIMAL
    few = recorded.first(1 if any(c.is_heavy for c in recorded.calls) else _INTERPRETED_CALLS)
    first_calls = [steps_on(Engine.MINIMAL, few), steps_on(Engine.INTERPRETER, few)]
    if (
        recorded.are_small
        and _disagree(first_calls, _START)
        and not interpreted.runs_at(_START).failure
    ):
        return interpreted.search(), Engine.INTERPRETER
    outcomes = compiled.search()
    blamed = next((at for at, outcome in outcomes.items() if outcome.status.is_wrong), None)
    suspect = None if blamed is None else kernels[blamed]
    if blamed is None or suspect is None:
        return outcomes, Engine.MINIMAL
    has_run = outcomes[blamed].kind is not FindingKind.BUILD_HUNG  # which no interpreter can show
    if suspect.engine is Engine.CODEGEN:
        # A stray access may do harm only in the real build. The interpreter checks each one.
        earlier = interpreted.search() if recorded.are_small else {}
        if any(outcome.status.is_wrong for at, outcome in earlier.items() if at < blamed):
            return earlier, Engine.INTERPRETER
        if outcomes[blamed].status is Status.CRASH and has_run:  # only it checks its arguments
            return steps_on(Engine.ASSERTING).search(), Engine.ASSERTING
    elif (
        has_run
        and recorded.are_small
        and _disagree([compiled, interpreted], blamed)
        and not interpreted.runs_at(_START).failure
    ):
        return interpreted.search(), Engine.INTERPRETER
    return outcomes, Engine.MINIMAL


def _disagree(engines: Sequence[_KernelSteps], position: int) -> bool:
    compiled, interpreted = (steps_on.runs_at(position) for steps_on in engines)
    if interpreted.failure or compiled.failure:
        return not interpreted.failure
    if compiled.result.calls[0].outputs:
        return False  # the interpreter does not report a returned value
    return compare(History([interpreted]), compiled.narrow_only()).status.is_wrong


def _with_cpu_result(
    found: dict[int, Outcome], here: _KernelSteps, device: Device
) -> dict[int, Outcome]:
    """Adds to a blame on a device that the same snapshot is right on the CPU, if it is.

    A snapshot cannot run on a device without some lowering, which may be what is wrong.
    """
    blamed = next((at for at, outcome in found.items() if outcome.status.is_wrong), None)
    if blamed is None:
        return found
    start, suspect = here.runs_at(_START), here.runs_at(blamed)
    if start.failure or suspect.failure or compare(History([start]), suspect).status.is_wrong:
        return found
    if not device.is_gpu:
        hint = "it is right on this machine, so suspect the remote one's code generator too"
    else:
        hint = (
            "it is right on the CPU with its threads run in turn, so either they race, or TVM's "
            f"later lowering for {device.kind} is at fault"
        )
    reason = "; ".join(filter(None, [found[blamed].reason, hint]))
    return {**found, blamed: replace(found[blamed], reason=reason)}


class _KernelSteps:
    """Implements `search.StepSubject` for one kernel, on one engine and one device."""

    def __init__(
        self,
        context: Context,
        name: str,
        kernels: Mapping[int, Kernel | None],
        steps: Mapping[int, ChangedStep],
        recorded: KernelCalls,
        engine: Engine,
        device: Device | None,
    ) -> None:
        self._device, self._steps = device, steps
        self._context, self._name, self._kernels = context, name, kernels
        self._recorded, self._engine = recorded, engine
        self._snapshots: dict[int, SnapshotRuns] = {}
        self._usual_seconds: float | None = None

    @cached_property
    def interpreted(self) -> _KernelSteps:
        """The same steps and calls on the interpreter."""
        same = self._context, self._name, self._kernels, self._steps, self._recorded
        return _KernelSteps(*same, Engine.INTERPRETER, None)

    def search(self, mode: Mode | None = None) -> dict[int, Outcome]:
        start = self.runs_at(_START)
        positions = [position for position in self._kernels if position != _START]
        if failure := start.failure:
            why = baseline_skip(failure, f"kernel {self._name} could not be run by itself")
            return dict.fromkeys(positions, skipped(why))
        self._usual_seconds = start.result.seconds
        primitives = {at for at, step in self._steps.items() if step.is_primitive}
        search = StepSearch(self, start, mode or self._context.options.mode, primitives)
        search.visit(positions)
        return search.outcomes

    def runs_at(self, position: int) -> SnapshotRuns:
        kernel = self._kernels[position]

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            if kernel is None:
                return Failure(
                    FailureKind.ILL_FORMED, "a kernel that is called is gone", self._name
                )
            calls = self._recorded.swapped() if swapped else self._recorded.calls
            job = RunKernel(self._name, kernel.run_by(self._engine), calls, variation, self._device)
            seconds = self._context.seconds_allowed(self._usual_seconds)
            step = self._steps.get(position)
            label = "the module before its TIR steps" if step is None else step.label
            return self._context.run(job, seconds, label)

        return self._snapshots.setdefault(position, SnapshotRuns(execute, None))

    def run_failure(self, position: int, history: History) -> Outcome | None:
        failure = self.runs_at(position).failure or self._type_error(position, history)
        if failure is None:
            return None
        outcome, kernel = (
            replace(outcome_of(failure, self._usual_seconds, self._context), call=failure.call),
            self._kernels[position],
        )
        if self._device is not None or kernel is None or kernel.engine is Engine.CODEGEN:
            return outcome
        if outcome.status is not Status.CRASH or self._faults_when_interpreted(position):
            return outcome
        return confirmed(outcome, history, self.runs_at(position))

    def _type_error(self, position: int, history: History) -> Failure | None:
        """A new mismatch of types, if TVM could build the kernel before it and now cannot.

        TVM builds many such kernels rightly, and so does the minimal lowering. Without this, the
        blame would go to whichever later pass first rebuilds the expression.
        """
        before, after = history.runs[-1], self.runs_at(position)
        new = after.result.type_mismatches - before.result.type_mismatches
        if not new or self._device is not None or not (failure := after.built_by_tvm().failure):
            return None
        if failure.kind not in _BUILD_ERRORS or before.built_by_tvm().failure:
            return None
        reason = f"it {min(new)}, and TVM can no longer build it: {failure.reason}"
        return Failure(FailureKind.ILL_FORMED, reason, self._name)

    def _faults_when_interpreted(self, position: int) -> bool:
        """Whether the kernel has a fault with no lowering at all. TVM's may hide it."""
        failure = self.interpreted.runs_at(position).failure if self._recorded.are_small else None
        return failure is not None and failure.kind in _FAULTS

    def judge(self, position: int, history: History) -> Outcome:
        after = self.runs_at(position)
        is_on_gpu = self._device is not None and self._device.is_gpu
        race = racing(history, after) if is_on_gpu and real(self._device) else None
        comparison = race or compare(history, after)
        if comparison.status is Status.EXACT:
            return Outcome(Status.EXACT)
        if comparison.status is Status.DRIFT and not race and restores_original(history, after):
            return Outcome(Status.ROUNDING, RESTORED)
        worst_call = [r for r in comparison.worst_call if r.ruling.status is comparison.status]
        if not worst_call:
            outcome = Outcome(comparison.status, kernel=self._name)
            return with_symptom(outcome, mismatch_symptom(comparison))
        compared = worst_call[-1]  # outputs come last
        tensor = WrongTensor(compared.slot.name, self._name, compared.figures)
        symptom = memory_symptom(after, compared) if comparison.status is Status.DRIFT else None
        symptom = LIKELY_RACE if race else symptom
        races_again = is_on_gpu and history.is_tainted and symptom == LIKELY_RACE
        if races_again or ((is_on_gpu or symptom) and may_be_known_fault(history, comparison)):
            return skipped(Skip(SkipCode.KNOWN_FAULT, KNOWN_FAULT))
        values = ComparedValues([compared])
        outcome = Outcome(
            comparison.status,
            kernel=self._name,
            tensor=tensor,
            argument=compared.slot.argument,
            compared_values=values,
            call=compared.slot.call,
            wrong_arrays=(compared.before.array, compared.after.array),
        )
        return with_symptom(outcome, symptom)
