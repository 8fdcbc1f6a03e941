"""Answers a driver's calls from the original snapshot, and keeps them for the replay."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TypeAlias

from relaywatch.check.context import Context
from relaywatch.check.plan import ModulePlan
from relaywatch.check.replay.program import calls_for
from relaywatch.check.replay.sequences import Sequences
from relaywatch.check.steps.outcome import baseline_skip
from relaywatch.data.calls import RecordedCall, RecordedCalls, Sampler, objects_in
from relaywatch.data.execution import Call, CallResult
from relaywatch.data.recording import Skip
from relaywatch.data.tensors import Tensor, Value, describe_type, leaves
from relaywatch.errors import UsageError
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import RunProgram
from relaywatch.results import InputSource

# Runs the user's driver on a module, and raises what the module's `call` raised.
RunDriver: TypeAlias = Callable[["DrivenModule"], None]


class DoesNotFit(UsageError):
    """The driver was not written for this module."""


class CannotAnswer(Exception):
    """The original cannot be run, which is not the driver's fault."""

    def __init__(self, why: Skip) -> None:
        super().__init__(why.reason)
        self.why = why


class DrivenModule:
    """What a driver's VM calls. Each call runs in a worker, which keeps the objects."""

    def __init__(self, context: Context, plan: ModulePlan, sequences: Sequences) -> None:
        self._context, self._plan, self._sequences = context, plan, sequences
        self.recorded, self._sampler = RecordedCalls(), Sampler()
        self._latest: dict[str, RecordedCall] = {}  # of each function
        self._with_state: list[Call] = []  # for a new worker, which has to make them again
        self._keys = self._numbers = 0

    def call(self, name: str, arguments: tuple[Value, ...]) -> CallResult:
        """Run a function of the module or of the runtime. Raises `DoesNotFit` or `CannotAnswer`."""
        recorded = self._next(name, arguments)
        change, call = self._plan.changes[0], calls_for([recorded] * recorded.is_runtime, {})
        if not recorded.is_runtime:
            self._latest.pop(recorded.function, None)
            self._latest[recorded.function] = recorded
            found = self._sequences.fitted([recorded], [*self._latest.values()], InputSource.DRIVER)
            if not found.calls:
                signature = self._plan.functions.get(recorded.function, recorded.function)
                given = ", ".join(map(_described, arguments))
                raise DoesNotFit(f"Bad `driver`: it gives ({given}) to {signature}")
            change = found.changes[0]
            call = calls_for(found.calls, found.maps[change.position])
        calls = (*(self._with_state if recorded.objects else ()), *call)
        job = RunProgram(change.snapshot, recorded.function, calls, device=self._plan.device)
        job = replace(job, driver=self._plan.number)
        run = self._context.run(job, self._context.seconds_allowed(None), change.label)
        if isinstance(run, Failure):
            what = f"the driver's call of {recorded.function}"
            if run.kind is FailureKind.RAISED:
                raise DoesNotFit(f"Bad `driver`: in the original, {what} {run.reason}")
            raise CannotAnswer(baseline_skip(run, f"the original could not run {what}"))
        has_state = bool(recorded.objects or objects_in(run.calls[-1].returned))
        self._with_state += call if has_state else ()
        self._keep(recorded, has_state)
        return run.calls[-1]

    def _next(self, name: str, arguments: tuple[Value, ...]) -> RecordedCall:
        self._keys += 1
        call = RecordedCall(self._keys, name, arguments)
        if call.is_runtime:
            return call
        if (function := self._sequences.function_named(name)) is None:
            known = ", ".join(self._sequences.functions)
            raise DoesNotFit(f"Bad `driver`: there is no function {name!r}. Found: {known}")
        self._numbers += 1
        self.recorded.made[self._plan.number, function] += 1
        return RecordedCall(self._keys, function, arguments, self._numbers, (self._plan.number,))

    def _keep(self, call: RecordedCall, has_state: bool) -> None:
        tensors = [leaf for leaf in leaves(call.arguments) if isinstance(leaf, Tensor)]
        shapes: Hashable = tuple(tensor.shape for tensor in tensors)
        if (
            self._sampler.keeps_with_state(call.function)
            if has_state
            else self._sampler.keeps(call.function, shapes, [tensor.size for tensor in tensors])
        ):
            self.recorded.kept.append(call)


def _described(value: Value) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Tensor):
        return describe_type(value.dtype, value.shape)
    return "an object" if objects_in(value) else repr(value)
