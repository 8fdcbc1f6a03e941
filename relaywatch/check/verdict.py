"""Decides a run's verdict from the outcomes of its steps, and builds the report."""

from __future__ import annotations

from collections.abc import Sequence

from relaywatch.check.context import WarningLog
from relaywatch.check.coverage import joined
from relaywatch.check.module import CheckedModule, CheckedStep
from relaywatch.data.recording import Interruption, Recording, Skip
from relaywatch.results import (
    Finding,
    Report,
    SkipCode,
    Status,
    Step,
    StepDiff,
    Verdict,
    WarningCode,
    kind_of_figures,
)

_NO_PASS_RAN = Skip(
    SkipCode.NO_PASS_RAN, "no pass ran inside the block, so there was nothing to check"
)


def decide_verdict(findings: Sequence[Finding], unchecked_reason: Skip | None) -> Verdict:
    """Return the first wrong step's status; or else `clean`, unless something went unchecked."""
    if findings:
        return Verdict(findings[0].status.value)
    return Verdict.CLEAN if unchecked_reason is None else Verdict.INCONCLUSIVE


def make_report(
    recording: Recording, modules: Sequence[CheckedModule], warnings: WarningLog
) -> Report:
    """Number the steps of all the modules, and make a finding of each wrong one."""
    steps: list[Step] = []
    findings: list[Finding] = []
    for number, module in enumerate(modules):
        first_index = len(steps)
        for checked in module.steps:
            steps.append(_step(len(steps), number, checked, module.diffs.get(len(steps))))
            if checked.outcome.status.is_wrong:
                suspects = [first_index + at for at in checked.suspects]
                findings.append(_finding(steps[-1], checked, tuple(suspects)))
    if recording.stray_error and findings and not any(f.status is Status.CRASH for f in findings):
        warnings.add(
            WarningCode.COMPILE_UNFINISHED,
            f"The block did not finish, and no pass is to blame: "
            f"{recording.stray_error.rstrip('.')}. Only the passes that had run were checked.",
        )
    if recording.script_error is not None:
        warnings.add(
            WarningCode.SCRIPT_FAILED,
            f"The script or test stopped outside any compile: "
            f"{recording.script_error.rstrip('.')}. The verdict is on the passes alone.",
        )
    if recording.candidates:
        warnings.add(
            WarningCode.SCHEDULES_NOT_CHECKED,
            f"{recording.candidates:,} schedules were taken for a tuner's candidates, and not "
            "checked: they are many of one kernel, and no pass was given them. Compile one to "
            "check it.",
        )
    unchecked_reason = _first_unchecked_reason(recording, modules)
    verdict = decide_verdict(findings, unchecked_reason)
    unchecked_reason = unchecked_reason if verdict is Verdict.INCONCLUSIVE else None
    devices = sorted({str(module.device) for module in modules if module.device})
    return Report(
        verdict,
        tuple(steps),
        tuple(findings),
        warnings=tuple(warnings.codes_by_message),
        warning_codes=tuple(warnings.codes_by_message.values()),
        reason=unchecked_reason.reason if unchecked_reason else None,
        reason_code=unchecked_reason.code if unchecked_reason else None,
        environment={"device": ", ".join(devices)} if devices else {},
        diffs={index: diff for module in modules for index, diff in module.diffs.items()},
        coverage=joined([module.coverage for module in modules]),
        module_names=tuple(module.name for module in modules),
    )


def _first_unchecked_reason(recording: Recording, modules: Sequence[CheckedModule]) -> Skip | None:
    """Why the run cannot be clean, even if no step is wrong."""
    if recording.recorder_error is not None:
        return Skip(SkipCode.NOT_RECORDED, recording.recorder_error)
    if recording.stray_error is not None:
        reason = f"the compile did not finish, and no pass is to blame: {recording.stray_error}"
        return Skip(SkipCode.COMPILE_FAILED, reason)
    if not modules:
        return _NO_PASS_RAN
    for module in modules:
        if (why := module.inconclusive_reason) is not None:
            return Skip(why.code, f"in {module.name}, {why.reason}") if module.is_named else why
    return None


def _step(index: int, module: int, checked: CheckedStep, diff: StepDiff | None) -> Step:
    recorded, outcome = checked.recorded, checked.outcome
    return Step(
        index=index,
        pass_name=recorded.pass_name,
        status=outcome.status,
        reason=outcome.reason,
        module=module,
        parents=recorded.parents,
        seconds=0.0 if isinstance(recorded, Interruption) else round(recorded.seconds, 6),
        kernels=checked.kernels,
        outputs=outcome.outputs,
        error=outcome.error,
        total_error=outcome.total_error,
        changes=diff.changes if diff and (checked.after or diff.maps) else None,
        kind=recorded.kind,
        skip_code=outcome.skip_code if outcome.status is Status.SKIPPED else None,
        instruction=getattr(recorded, "instruction", None),
        is_intended=outcome.is_intended,
    )


def _finding(step: Step, checked: CheckedStep, suspects: tuple[int, ...]) -> Finding:
    outcome = checked.outcome
    return Finding(
        pass_name=step.pass_name,
        step=step.index,
        status=step.status,
        reason=step.reason,
        op=outcome.op,
        kernel=outcome.kernel,
        kernel_created_by=outcome.kernel_created_by,
        tensor=outcome.tensor,
        reaches_outputs=outcome.reaches_outputs,
        suspects=suspects,
        kind=outcome.kind or kind_of_figures(outcome.outputs, outcome.tensor),
        error_text=outcome.error_text,
        function=outcome.function,
        operator=outcome.operator,
        condition=outcome.condition,
        call=outcome.call_text,
        instruction=step.instruction,
        traceback=getattr(checked.recorded, "traceback", None),
        rewrite=outcome.rewrite,
        store=outcome.store,
    )
