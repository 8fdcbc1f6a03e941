"""Checks whether one record's schedule is right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from relaywatch.check import check
from relaywatch.data.device import CPU
from relaywatch.data.recording import SCHEDULE, RecordedModule, RecordedStep, Recording
from relaywatch.data.tuning import Record
from relaywatch.errors import Unsupported
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.results import Report, Status, StepKind, Verdict
from relaywatch.results.audits import RecordCheck, RecordStatus
from relaywatch.tuning.audit.replay import Replay, replay
from relaywatch.tuning.child import TuningChild
from relaywatch.tuning.options import TuningOptions

_LOWERING = "lowering"


@dataclass(frozen=True)
class RecordBatch:
    """Records with all that is needed to check them, so that it can be done on another machine."""

    records: tuple[Record, ...]
    settings: TuningOptions


def check_batch(batch: RecordBatch) -> list[RecordCheck]:
    """Check a batch in a `TuningChild` of its own. Return one result for each record."""
    with closing(TuningChild(batch.settings.templates)) as child:
        return list(check_records(batch.records, batch.settings, child))


def lost_batch(batch: RecordBatch, why: str) -> list[RecordCheck]:
    """Return the results of a batch whose process or worker kept dying."""
    return [RecordCheck(RecordStatus.UNCHECKED, why)] * len(batch.records)


def check_records(
    records: Sequence[Record], settings: TuningOptions, child: TuningChild
) -> Iterator[RecordCheck]:
    """Yield each record's result. They share a pool, so an unscheduled kernel is run only once."""
    with closing(Pool(1)) as pool:
        for record in records:
            try:
                made = child.call(replay, record, settings.target)
                yield _check(made, settings.options, pool)
            except Unsupported as error:
                yield RecordCheck(RecordStatus.UNCHECKED, str(error))
            except BaseException:
                pool.cancel()  # a worker in the middle of a job cannot serve another
                raise


def _check(made: Replay, options: Options, pool: Pool) -> RecordCheck:
    """Check the schedule and its lowering. Most are right, so single passes run only if not."""
    scheduled = [
        replace(step, pass_name=SCHEDULE, kind=StepKind.SCHEDULE, instruction=None)
        for step in made.instructions[-1:]
    ]
    passes, target = made.lowering.steps, made.lowering.target

    def judged(steps: Sequence[object]) -> Report:
        own = [step for step in steps if isinstance(step, RecordedStep)]
        return check(
            Recording([RecordedModule(made.original, [*own], target=target)]), options, pool
        )

    lowered = [state for step in passes if (state := getattr(step, "snapshot", None))][-1:]
    is_for_cpu = target is None or target.device_kind == CPU  # a GPU kernel needs every step
    at_once = [RecordedStep(_LOWERING, snapshot=state) for state in lowered]
    report = judged([*scheduled, *(at_once if is_for_cpu else passes)])
    if is_for_cpu and _culprit_kind(report) is StepKind.PASS:  # some lowering pass: find which
        detailed = judged([*scheduled, *passes])
        report = detailed if detailed.culprit else report
    if (culprit := report.culprit) is None:
        return _without_a_culprit(report, made.build_error)
    instruction = None
    if _culprit_kind(report) is StepKind.SCHEDULE and made.instructions[0].pass_name:
        first = judged(made.instructions).culprit
        instruction = first.pass_name if first else None
    figures = culprit.tensor.figures if culprit.tensor else None
    return RecordCheck(RecordStatus.WRONG, culprit.reason, instruction, culprit.pass_name, figures)


def _culprit_kind(report: Report) -> StepKind | None:
    return None if report.culprit is None else report.steps[report.culprit.step].kind


def _without_a_culprit(report: Report, build_error: str | None) -> RecordCheck:
    skipped = [step for step in report.steps if step.status is Status.SKIPPED]
    if build_error is not None:
        return RecordCheck(RecordStatus.UNCHECKED, f"this TVM cannot build it: {build_error}")
    if report.verdict is not Verdict.CLEAN:
        return RecordCheck(RecordStatus.UNCHECKED, report.reason)
    if skipped and all(step.kind is not StepKind.CODEGEN for step in skipped):
        return RecordCheck(RecordStatus.UNCHECKED, f"{skipped[0].pass_name}: {skipped[0].reason}")
    notes = [f"{step.pass_name} was skipped: {step.reason}" for step in skipped]
    notes += [f"{s.pass_name} loses accuracy" for s in report.steps if s.status is Status.LOSSY]
    return RecordCheck(RecordStatus.RIGHT, "; ".join(notes) or None)
