"""Replays a case, and checks the recording as that of any compile is checked."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from relaywatch.check import check, codegen_error
from relaywatch.data.calls import RecordedCall, RecordedCalls
from relaywatch.data.device import SIMULATED, SIMULATOR, TargetText
from relaywatch.data.execution import POISON_BYTES, Call, CallResult, Run, UndefinedKind, Variation
from relaywatch.data.recording import RecordedModule, RecordedStep, Recording
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.data.tensors import Tensor, Value
from relaywatch.errors import UsageError
from relaywatch.execute.jobs import GetSignatures, RunProgram, Signatures
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case, Symptom, as_given, tensors_in
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.server import ReplayServer
from relaywatch.results import Finding, Report, SkipCode, StepKind, Verdict, WarningCode

_UNDEFINED = {
    WarningCode.UNINITIALISED_ORIGINAL,
    WarningCode.UNREPEATABLE_ORIGINAL,
    WarningCode.ALL_NAN,
    SkipCode.BASELINE_FAILED,
}
_INTERPRETED_ELEMENTS = 4096


@dataclass(frozen=True)
class Failing:
    """A case that fails, with the recording of its replay and the report on that."""

    case: Case
    report: Report
    finding: Finding
    recorded: RecordedModule

    @property
    def step_kind(self) -> StepKind:
        """Whether the culprit is a pass, or a step such as `input` or `codegen`."""
        return self.report.steps[self.finding.step].kind

    @property
    def is_simulated(self) -> bool:
        """Whether its kernels ran on the GPU simulator."""
        return self.report.environment.get("device") == SIMULATOR

    @property
    def symptom(self) -> Symptom:
        """The part of the finding that a smaller case must keep."""
        return Symptom.of(self.report, self.finding)

    @property
    def undefined(self) -> set[object]:
        """The signs that the module's results are undefined even before the culprit."""
        skips = (step.skip_code for step in self.report.steps[: self.finding.step])
        return {code for code in (*self.report.warning_codes, *skips) if code in _UNDEFINED}


class CaseRunner:
    """Replays and checks cases. It owns the replay server and one worker, and must be closed.

    With `generates_code`, each replay goes on to code generation, as the run's compile did.
    """

    def __init__(
        self, options: Options, target: TargetText | None, *, generates_code: bool = False
    ) -> None:
        self._generates_code = generates_code
        self.server, self.pool = ReplayServer(), Pool(1)
        self.options, self._target = options, target
        self.last_was_clean = False  # the last case given to `failure` was checked, and is right

    def close(self) -> None:
        """End the replay server, and release the worker."""
        self.server.close()
        if sys.exc_info()[1] is not None:
            self.pool.cancel()  # a worker in the middle of a job cannot serve another check
        self.pool.close()

    def recover(self) -> None:
        """Replace both processes after Ctrl-C, which may have interrupted a job in either."""
        self.pool.cancel()
        self.pool.close()
        self.pool = Pool(1)
        self.server.restart()

    def failure(self, case: Case, pass_name: str) -> Failing | None:
        """Replay and check a case. Return None unless `pass_name` is the first to be blamed."""
        self.last_was_clean = False
        recorded = self._record(case, pass_name)
        if recorded is None:
            return None
        recorded.target = recorded.target or self._target
        options = replace(self.options, inputs=tuple(map(as_given, case.inputs)), entry=case.entry)
        error = self._codegen_error(recorded) if self._generates_code else None
        calls = RecordedCalls([replace(call, modules=(0,)) for call in case.calls])
        try:
            report = check(
                Recording([recorded], stray_error=error, calls=calls), options, self.pool
            )
        except UsageError:  # the inputs do not fit
            return None
        finding, self.last_was_clean = report.culprit, report.verdict is Verdict.CLEAN
        if finding is None or finding.pass_name != pass_name:
            return None
        return Failing(case, report, finding, recorded)

    def _record(self, case: Case, pass_name: str) -> RecordedModule | None:
        if case.after is not None:
            return RecordedModule(case.snapshot, [RecordedStep(pass_name, snapshot=case.after)])
        try:
            return self.server.call(tasks.replay, case.snapshot, case.passes)
        except TaskFailed as failure:
            open_pass = failure.notes[-1] if failure.notes else None
            return None if open_pass is None else RecordedModule(case.snapshot, [open_pass])

    def _codegen_error(self, recorded: RecordedModule) -> str | None:
        """Generate code for the last snapshot, and return the first error."""
        changed = (s.snapshot for s in reversed(recorded.steps) if isinstance(s, RecordedStep))
        last = next(filter(None, changed), recorded.original)
        return None if last is None else codegen_error(self.pool, last)

    def run(
        self, snapshot: Snapshot, entry: str, inputs: Sequence[Value], **options: Any
    ) -> CallResult | None:
        """Call a function of a snapshot, or return None if that fails. `options` go to the job."""
        results = self.run_calls(snapshot, [RecordedCall(0, entry, tuple(inputs))], **options)
        return results[0] if results else None

    def run_calls(
        self, snapshot: Snapshot, calls: Sequence[RecordedCall], **options: Any
    ) -> Sequence[CallResult]:
        """Make calls in turn, and return their results, or none if one fails."""
        made = tuple(Call(c.arguments, POISON_BYTES[0], c.function, c.key) for c in calls)
        entry = next(call.function for call in calls if not call.is_runtime)
        job = RunProgram(snapshot, entry, made, **options)
        job = replace(job, checked_operators=None)  # or a wrong lowering would be what is expected
        if any(kernel.has_threads for kernel in snapshot.kernels.values()):
            job = replace(job, device=SIMULATED)
        run = self.pool.ask(job, self.options.timeout or 600)
        return run.calls if isinstance(run, Run) else ()

    def interpret(self, case: Case) -> CallResult | None:
        """Run a case on the TIR interpreter, which needs no lowering and checks every access.

        Return None if that fails, or if the inputs are too large.
        """
        if sum(tensor.size for tensor in tensors_in(case.inputs)) > _INTERPRETED_ELEMENTS:
            return None
        kernels = {n: k.run_by(Engine.INTERPRETER) for n, k in case.snapshot.kernels.items()}
        return self.run(case.snapshot.with_kernels(kernels), case.entry, case.inputs)

    def reads_out_of_bounds(self, case: Case) -> bool:
        """Whether a case reads outside a buffer, even if its results do not depend on that."""
        call = Call(case.inputs, POISON_BYTES[0], case.entry)
        job = RunProgram(case.snapshot, case.entry, (call,), Variation(stray_values=(0.0, 0)))
        run = self.pool.ask(job, self.options.timeout or 600)
        return isinstance(run, Run) and UndefinedKind.READ in run.undefined

    def signatures(self, snapshot: Snapshot) -> Mapping[str, Signature]:
        """Return the signature of each function by name, or none if the snapshot does not load."""
        found = self.pool.ask(GetSignatures(snapshot))
        return found.signatures if isinstance(found, Signatures) else {}

    def operators(self, case: Case) -> tuple[str, ...] | None:
        """Return the operators of a case's entry, or None for a kernel or what cannot be cut."""
        if case.is_kernel:
            return None
        try:
            sketch = self.server.call(tasks.sketch, case.snapshot, case.entry)
        except TaskFailed:
            return None
        return tuple(str(sketch.items[index].op) for index in sketch.operators)

    def tensors(self, case: Case) -> list[Tensor]:
        """Return the distinct tensors of a case: its inputs, then its constants."""
        try:
            constants = self.server.call(tasks.constants, case.snapshot, case.entry)
        except TaskFailed:
            constants = list(case.snapshot.graph.weights) if case.snapshot.graph else []
        given = (*case.inputs, *(call.arguments for call in case.calls))
        return list(dict.fromkeys([*tensors_in(given), *constants]))
