"""Derives `kind` and `error_text` for run folders that were saved before they were written.

This is the only code that reads RelayWatch's own messages. The phrases are those of release 0.1,
and must not follow later changes of wording.
"""

from __future__ import annotations

import re
from dataclasses import replace

from relaywatch.results import (
    Finding,
    FindingKind,
    OutputFigures,
    Report,
    SkipCode,
    Status,
    Step,
    StepKind,
    Verdict,
    WarningCode,
    kind_of_figures,
)

# The first that matches the start of the reason is taken. TVM's own text may follow any of them.
_CRASHES = (
    (r"raised ", FindingKind.RAISED),
    (r"the process died in this pass", FindingKind.DIED),
    (r"the module is ill-formed", FindingKind.ILL_FORMED),
    (r"when run, (it|kernel \S+) (dies of|would touch) ", FindingKind.DIED_WHEN_RUN),
    (r"when run, ", FindingKind.RAISED_WHEN_RUN),
    (r"(it|kernel \S+) hangs: ", FindingKind.HUNG),
)
_BEFORE_THE_ERROR = re.compile(
    r"raised (?!an exception, which)|the module is ill-formed: "
    r"|when run, (it|kernel \S+ raises \S+) the registered function .*? raises "
    r"|when run, (it|kernel \S+) (raises|dies of|has a fault:) "
)
_DRIFTS = (
    (r".*(out of bounds|whose allocation holds)", FindingKind.OUT_OF_BOUNDS),
    (r"the result differs from run to run", FindingKind.RACE),
    (r"\d+ of the wrong elements ", FindingKind.UNINITIALISED),
    (r"the first call is right and the second is not", FindingKind.LEAKED_STATE),
    (r"it gives \d+ tensors instead of", FindingKind.WRONG_SHAPE),
)
_NOTES = (
    (r"(was .*, is now|its shape was|has shape) ", FindingKind.WRONG_SHAPE),
    (r"\d+ (NaN|infinite|finite instead)", FindingKind.NOT_FINITE),
)


def step_kind(pass_name: str) -> StepKind:
    """Return the kind of a step, given its name."""
    is_pass = pass_name not in (StepKind.INPUT, StepKind.SCHEDULE, StepKind.CODEGEN)
    return StepKind.PASS if is_pass else StepKind(pass_name)


def crash_kind(reason: str | None) -> FindingKind:
    """Return the kind of a crash. Only a failed code generator gave its error with no preamble."""
    return _first_match(_CRASHES, reason) or FindingKind.BUILD_FAILED


def error_text(reason: str | None) -> str | None:
    """Return the exception, signal or error that a crash's reason quotes, if it quotes one."""
    if crash_kind(reason) is FindingKind.BUILD_FAILED:
        return reason
    preamble = _BEFORE_THE_ERROR.match(reason or "")
    return (reason or "")[preamble.end() :] if preamble else None


def with_kinds(report: Report) -> Report:
    """Return the report with every `kind` filled in. Its skips and warnings get `unknown` codes."""
    steps = tuple(map(_step, report.steps))
    return replace(
        report,
        steps=steps,
        findings=tuple(_finding(finding, steps) for finding in report.findings),
        warning_codes=(WarningCode.UNKNOWN,) * len(report.warnings),
        reason_code=SkipCode.UNKNOWN if report.verdict is Verdict.INCONCLUSIVE else None,
    )


def _step(step: Step) -> Step:
    return replace(
        step,
        kind=step_kind(step.pass_name),
        outputs=tuple(map(_figures, step.outputs)),
        skip_code=SkipCode.UNKNOWN if step.status is Status.SKIPPED else None,
    )


def _finding(finding: Finding, steps: tuple[Step, ...]) -> Finding:
    if finding.status is Status.CRASH:
        return replace(
            finding, kind=crash_kind(finding.reason), error_text=error_text(finding.reason)
        )
    tensor = finding.tensor and replace(finding.tensor, figures=_figures(finding.tensor.figures))
    outputs = [item for step in steps if step.index == finding.step for item in step.outputs]
    kind = _first_match(_DRIFTS, finding.reason) or kind_of_figures(outputs, tensor)
    return replace(finding, kind=kind, tensor=tensor)


def _figures(figures: OutputFigures) -> OutputFigures:
    if figures.status is not Status.DRIFT:
        return figures
    return replace(figures, kind=_first_match(_NOTES, figures.note) or FindingKind.WRONG_VALUES)


def _first_match(
    table: tuple[tuple[str, FindingKind], ...], text: str | None
) -> FindingKind | None:
    return next((kind for pattern, kind in table if re.match(pattern, text or "")), None)
