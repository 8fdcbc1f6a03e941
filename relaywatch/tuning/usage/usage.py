"""Adds to a report how each tuning log was used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from relaywatch.check import first_wrong_instruction
from relaywatch.data.recording import Recording
from relaywatch.data.tuning import target_settings
from relaywatch.errors import brief
from relaywatch.execute.pool import Pool
from relaywatch.intercept.tuning import APPLY_DATABASE, TuningWatch
from relaywatch.ir.kernels import save_kernel
from relaywatch.ir.tuners import ENTRY, adapter
from relaywatch.options import Options
from relaywatch.results import Finding, Report, WarningCode, with_warning
from relaywatch.results.tuning import KernelUse, LogUse, RecordPlace, Tuner, Use
from relaywatch.tuning.logs import Log
from relaywatch.tuning.usage.matching import KernelMatch, LogMatches, match
from relaywatch.tuning.usage.nearest import difference, explain_miss, other_target

_MOST_BAD_LINES = 5
_NEVER_ASKED = {
    Tuner.META_SCHEDULE: (
        f"{APPLY_DATABASE} never ran. tvm.compile does not run it; the `zero` pipeline does"
    ),
    Tuner.AUTO_SCHEDULER: (
        'Relay never asked it. Give the PassContext config={"relay.backend.use_auto_scheduler": '
        "True}"
    ),
}
_UNKNOWN_DATABASE = f"its records are not known. Make {APPLY_DATABASE} inside the block"


def with_tuning(
    report: Report,
    watch: TuningWatch,
    given: Log | None,
    recording: Recording,
    options: Options,
    pool: Pool,
) -> Report:
    """Add each log's use and warnings to the report, and to each finding its kernel's record.

    `given` is the log that RelayWatch itself applied. An exception here becomes a warning, so that
    the verdict is not lost.
    """
    fault = watch.fault
    try:
        due = [seen for seen in watch.observed_logs if seen.was_due or seen.positions]
        matched = [match(observed, given) for observed in due if fault is None]
        uses = tuple(map(_log_use, matched))
        warnings = [w for pair in zip(matched, uses, strict=True) for w in _warnings(*pair)]
        codes = (*(code for code, _ in warnings), *report.warning_codes)
        messages = (*(message for _, message in warnings), *report.warnings)
        report = replace(report, tuning=uses, warnings=messages, warning_codes=codes)
        findings = [
            _with_record(f, report, matched, recording, options, pool) for f in report.findings
        ]
        report = replace(report, findings=tuple(findings))
    except InterruptedError:
        raise
    except Exception as error:
        fault = brief(error)
    if fault is None:
        return report
    warning = f"RelayWatch could not follow the tuning log ({fault}). The verdict stands."
    return with_warning(report, WarningCode.INTERNAL_ERROR, warning)


def _log_use(matched: LogMatches) -> LogUse:
    operators = {record.workload.op for record in matched.records or ()}
    listed = [
        item
        for item in matched.matches
        if item.is_tuned or not item.query.is_simple or item.workload.op in operators
    ]
    kernels = dict.fromkeys(_kernel_use(item, matched) for item in listed)
    files = [log.name for log in matched.logs] or matched.observed.paths
    return LogUse(matched.observed.tuner, tuple(files), tuple(kernels))


def _kernel_use(item: KernelMatch, matched: LogMatches) -> KernelUse:
    use = KernelUse(item.query.kernel, Use.TUNED, str(item.workload), item.query.module)
    if not item.is_tuned:
        if matched.records is None:
            is_traceable = not matched.observed.holders
            reason = _UNKNOWN_DATABASE if is_traceable else "the database has no record for it"
            return replace(use, use=Use.FALLBACK, reason=reason)
        nearest, reason = explain_miss(item.workload, item.target, matched.records)
        place = None if nearest is None else nearest.place
        return replace(use, use=Use.FALLBACK, nearest=place, reason=reason)
    if (record := item.record) is None:
        return replace(use, record=RecordPlace())
    use = replace(use, record=record.place, reason=other_target(record.target, item.target))
    if item.query.position is not None and record.workload != item.workload:
        return replace(use, use=Use.MISAPPLIED, reason=difference(record.workload, item.workload))
    kinds = {target_settings(target).get("kind") for target in (record.target, item.target)}
    return replace(use, use=Use.MISAPPLIED) if use.reason and len(kinds) > 1 else use


def _warnings(matched: LogMatches, use: LogUse) -> Iterator[tuple[WarningCode, str]]:
    observed, name = matched.observed, use.name[0].upper() + use.name[1:]
    if use.matches_nothing:
        message = f"{name} matches nothing, so it has no effect: {_why_unused(matched, use)}."
        yield WarningCode.TUNING_LOG_UNUSED, message
    if misapplied := [kernel for kernel in use.kernels if kernel.use is Use.MISAPPLIED]:
        how = "by position" if use.tuner is Tuner.GRAPH_TUNER else "whatever the target"
        message = (
            f"{name} is applied {how}, and {len(misapplied)} of its records went to a kernel that "
            f"they were not made for: {misapplied[0].reason}."
        )
        yield WarningCode.TUNING_LOG_MISAPPLIED, message
    left = len(matched.records or ()) - len(observed.positions)
    if observed.positions and left > 0:
        message = f"{name} has {left} more records than the model has convolutions."
        yield WarningCode.TUNING_LOG_MISAPPLIED, message
    for log in matched.logs:
        messages = [f"Skipped {line}." for line in log.bad_lines[:_MOST_BAD_LINES]]
        if hidden := len(log.bad_lines[_MOST_BAD_LINES:]):
            messages.append(f"Skipped {hidden} more lines of {log.name}.")
        yield from ((WarningCode.TUNING_LOG_PARTLY_READ, m) for m in (*messages, *log.warnings))


def _why_unused(matched: LogMatches, use: LogUse) -> str:
    if matched.records is not None and not matched.records:
        is_database = use.tuner is Tuner.META_SCHEDULE
        hint = " (TVM creates an empty database where it finds none)" if is_database else ""
        return f"it has no records. Check the path{hint}"
    if matched.records and all(record.seconds is None for record in matched.records):
        return "every measurement in it failed"
    if not matched.observed.was_asked and use.tuner in _NEVER_ASKED:
        return _NEVER_ASKED[use.tuner]
    reasons = [kernel.reason for kernel in sorted(use.kernels, key=lambda k: k.nearest is None)]
    return reasons[0] or "" if reasons else "no kernel of this build can be tuned with it"


def _with_record(
    finding: Finding,
    report: Report,
    matched: Sequence[LogMatches],
    recording: Recording,
    options: Options,
    pool: Pool,
) -> Finding:
    module = report.steps[finding.step].module
    for item in (item for each in matched for item in each.matches if item.is_tuned):
        if (item.query.module, item.query.kernel) != (module, finding.kernel):
            continue
        steps = [step for step in report.steps[: finding.step + 1] if step.module == module]
        if item.record is not None and item.record.tuner is Tuner.META_SCHEDULE:
            if all(step.pass_name != APPLY_DATABASE for step in steps):
                continue  # it was wrong before it was tuned
            if finding.pass_name == APPLY_DATABASE and item.record.workload == item.workload:
                tuner = adapter(Tuner.META_SCHEDULE)
                states = [
                    (stage.label, save_kernel(stage.module[ENTRY], {})[0])
                    for stage in tuner.schedule_steps(tuner.with_trace(item.record))[1:]
                ]
                instruction = first_wrong_instruction(
                    finding, recording.modules[module], len(steps) - 2, states, options, pool
                )
                finding = replace(finding, instruction=instruction)
        return replace(finding, record=item.record.place if item.record else RecordPlace())
    return finding
