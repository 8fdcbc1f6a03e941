"""Does a case still fail? It is replayed, and checked as any compile is."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from relaywatch.check import check
from relaywatch.data.device import TargetText
from relaywatch.data.execution import POISON_BYTES, Call, CallResult, Run
from relaywatch.data.recording import RecordedModule, RecordedStep, Recording
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.data.tensors import Value
from relaywatch.errors import UsageError
from relaywatch.execute.jobs import RunProgram
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case, Symptom, as_given, tensors_in
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.server import ReplayServer
from relaywatch.results import Finding, Report, SkipCode, Verdict, WarningCode

_UNDEFINED = {
    WarningCode.UNINITIALISED_ORIGINAL,
    WarningCode.UNREPEATABLE_ORIGINAL,
    WarningCode.ALL_NAN,
    SkipCode.BASELINE_FAILED,
}
_INTERPRETED_ELEMENTS = 4096
_FLAKY_ATTEMPTS = 4


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Failing:
    case: Case
    report: Report
    finding: Finding
    recorded: RecordedModule

    @property
    def symptom(self) -> Symptom:
        return Symptom.of(self.report, self.finding)

    @property
    def undefined(self) -> set[object]:
        """The signs that the module does not mean one thing even before the pass."""
        skips = (step.skip_code for step in self.report.steps[: self.finding.step])
        return {code for code in (*self.report.warning_codes, *skips) if code in _UNDEFINED}


class Oracle:
    """`best` is the smallest case so far. It changes only through `accepts`."""

    def __init__(self, options: Options, target: TargetText | None, deadline: float) -> None:
        self.server, self.pool = ReplayServer(), Pool(1)
        self.options, self.deadline, self._target = options, deadline, target
        self.is_flaky = False
        self.last_was_sound = (
            False  # whether the last case that was tried was checked, and is right
        )
        self.best: Failing

    def close(self) -> None:
        self.server.close()
        if sys.exc_info()[1] is not None:
            self.pool.cancel()  # a worker in the middle of a job cannot serve another check
        self.pool.close()

    def recover(self) -> None:
        """After Ctrl-C, which may have caught either helper in the middle of a job."""
        self.pool.cancel()
        self.pool.close()
        self.pool = Pool(1)
        self.server.restart()

    def require_time(self) -> None:
        if monotonic() > self.deadline:
            raise OutOfTime

    def accepts(self, case: Case, *, same_op: bool = False) -> bool:
        """If so, it is now the best."""
        self.require_time()
        best = self.best
        for _ in range(_FLAKY_ATTEMPTS if self.is_flaky else 1):
            found = self.failure(case, best.finding.pass_name)
            if found is None or found.symptom != best.symptom or found.undefined - best.undefined:
                continue
            if not same_op or found.finding.op == best.finding.op:
                self.best = found
                return True
        return False

    def failure(self, case: Case, pass_name: str) -> Failing | None:
        """None unless that pass is the first to be blamed."""
        self.last_was_sound = False
        recorded = self._record(case, pass_name)
        if recorded is None:
            return None
        recorded.target = recorded.target or self._target
        options = replace(self.options, inputs=tuple(map(as_given, case.inputs)), entry=case.entry)
        try:
            report = check(Recording([recorded]), options, self.pool)
        except UsageError:  # the inputs do not fit
            return None
        finding, self.last_was_sound = report.culprit, report.verdict is Verdict.CLEAN
        if finding is None or finding.pass_name != pass_name:
            return None
        return Failing(case, report, finding, recorded)

    def _record(self, case: Case, pass_name: str) -> RecordedModule | None:
        if case.after is not None:
            return RecordedModule(case.snapshot, [RecordedStep(pass_name, snapshot=case.after)])
        try:
            return self.server.call(tasks.replay, case.snapshot, case.passes)
        except TaskFailed as refusal:
            open_pass = refusal.notes[-1] if refusal.notes else None
            return None if open_pass is None else RecordedModule(case.snapshot, [open_pass])

    def run(
        self, snapshot: Snapshot, entry: str, inputs: Sequence[Value], **options: Any
    ) -> CallResult | None:
        job = RunProgram(snapshot, entry, (Call(tuple(inputs), POISON_BYTES[0]),), **options)
        run = self.pool.ask(job, self.options.timeout or 600)
        return run.calls[0] if isinstance(run, Run) else None

    def interpret(self, case: Case) -> CallResult | None:
        """With no lowering at all, and with every access checked. None also if it is too large."""
        if sum(tensor.size for tensor in tensors_in(case.inputs)) > _INTERPRETED_ELEMENTS:
            return None
        kernels = {n: k.run_by(Engine.INTERPRETER) for n, k in case.snapshot.kernels.items()}
        return self.run(case.snapshot.with_kernels(kernels), case.entry, case.inputs)
