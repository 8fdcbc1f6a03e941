"""Compares the speed of two logs, or of a log and the untuned default, workload by workload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from relaywatch.check import Progress
from relaywatch.data.device import SIMULATOR
from relaywatch.data.tuning import Record, Workload, target_name
from relaywatch.errors import Unsupported, UsageError
from relaywatch.results.audits import Pair, Side, SpeedComparison, Timing
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.child import TuningChild
from relaywatch.tuning.logs import Log, best_of
from relaywatch.tuning.model_workloads import model_sources
from relaywatch.tuning.options import TuningOptions
from relaywatch.tuning.speed.timing import TimingTarget, WorkloadCalls, time_kernels, time_model
from relaywatch.tuning.usage import explain_miss, other_target

_MODEL_SECONDS = 3600.0


def compare_logs(
    log: Log,
    other: Log | None,
    settings: TuningOptions,
    progress: Progress,
    model: tuple[str, str] | None = None,
) -> SpeedComparison:
    """Time each workload's best schedule in `log` and in `other`, or untuned if that is None.

    `model` is a name and a module as text. With it, kernels are weighted by the model's calls, and
    the whole model is timed too.
    """
    if settings.options.device.kind == SIMULATOR:
        raise UsageError("The GPU simulator cannot time a schedule. Give --device a real one.")
    logs = [log, other]
    bests = [_best(each) for each in logs]
    if other is not None and not log.tuners & other.tuners:
        kinds = " and ".join(str(min(each.tuners)) for each in (log, other))
        raise UsageError(
            f"These logs are of different tuners ({kinds}), which share no workloads. Compare each "
            "with `--against default --model MODEL`."
        )
    records = [record for best in bests for record in best]
    if not records:
        raise UsageError(f"Every measurement in {log.name} failed, so there is nothing to compare.")
    usual_target = Counter(record.target for record in bests[0] or records).most_common(1)[0][0]
    place = TimingTarget(usual_target, settings.target, settings.options.device)
    seconds = settings.options.timeout or (model and _MODEL_SECONDS) or None
    with closing(TuningChild(settings.templates, seconds)) as child:
        sources = model_sources(child, model and model[1], records, settings.target)
        whole: Sequence[Timing | str | None] = [None, None]
        if model is None:
            usages = [[WorkloadCalls(r.tuner, r.workload, r, 1) for r in best] for best in bests]
        else:
            progress.advance(0, f"building {model[0]} under each log")
            usages, whole = _time_model(child, model[1], logs, place)
        sides = [{usage.workload: usage for usage in side} for side in usages]
        workloads = {usage.workload: usage.tuner for side in usages for usage in side}
        progress.expect(len(workloads))
        pairs = []
        for workload, tuner in workloads.items():
            absent = WorkloadCalls(tuner, workload, None, 0 if model else 1)
            both = [side.get(workload, absent) for side in sides]
            pairs.append(_pair(child, both, sources, place, is_own_target=model is None))
            progress.advance(1, str(workload))
    warnings = [warning for each in logs if each for warning in each.warnings]
    warnings += _mismatches(logs, bests, usages, usual_target, has_model=model is not None)
    warnings += {f"The model was not timed: {why}." for why in whole if isinstance(why, str)}
    first, second = (item if isinstance(item, Timing) else None for item in whole)
    return SpeedComparison(
        log=log.name,
        against=other.name if other else None,
        workloads=tuple(sorted(pairs, key=lambda pair: -abs(pair.difference or 0))),
        model=None if model is None else model[0],
        model_log=first,
        model_against=second,
        bad_lines=tuple(dict.fromkeys(line for each in logs if each for line in each.bad_lines)),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _best(log: Log | None) -> list[Record]:
    best = best_of(log.records() if log else (), lambda record: record.workload.key)
    return [record for record in best if record.seconds is not None]


def _time_model(
    child: TuningChild, model: str, logs: Sequence[Log | None], place: TimingTarget
) -> tuple[list[list[WorkloadCalls]], list[Timing | str]]:
    paths = [each and each.path for each in logs]
    tuners = sorted({tuner for each in logs if each for tuner in each.tuners})
    try:
        return child.call(time_model, model, paths, tuners, place)
    except Unsupported as error:
        raise UsageError(
            f"The model cannot be built under these logs ({error}). "
            "`relaywatch check MODEL --tuning-log LOG` names the cause."
        ) from error


def _pair(
    child: TuningChild,
    both: Sequence[WorkloadCalls],
    sources: dict[str, str],
    place: TimingTarget,
    *,
    is_own_target: bool,
) -> Pair:
    tuner, workload = both[0].tuner, both[0].workload
    workload = replace(workload, source=sources.get(workload.key, workload.source))
    records = [usage.record and _for_timing(usage.record, workload) for usage in both]
    if is_own_target:
        place = place._replace(logged_target=next(filter(None, records)).target)
    schedules = [record and record.schedule for record in records]
    is_same = schedules[0] == schedules[1]
    try:
        found = child.call(time_kernels, tuner, workload, records[: 1 if is_same else 2], place)
    except Unsupported as error:
        found = [str(error)]
    first, second = map(_side, both, (found[0], found[-1]))
    return Pair(str(workload), first, second, is_same)


def _for_timing(record: Record, workload: Workload) -> Record:
    is_own = record.tuner is Tuner.META_SCHEDULE  # its trace names its own workload's blocks
    return record if is_own else record._replace(workload=workload)


def _side(usage: WorkloadCalls, found: Timing | str) -> Side:
    record = usage.record
    side = Side(record and record.line, record and record.seconds, calls=usage.calls)
    return replace(side, problem=found) if isinstance(found, str) else replace(side, measured=found)


def _mismatches(
    logs: Sequence[Log | None],
    bests: Sequence[Sequence[Record]],
    usages: Sequence[Sequence[WorkloadCalls]],
    target: str,
    *,
    has_model: bool,
) -> list[str]:
    found = []
    for log, best, used in zip(logs, bests, usages, strict=True):
        if log is not None and has_model and not any(usage.record for usage in used):
            misses = [explain_miss(usage.workload, target, best) for usage in used]
            why = "".join(f": {why}" for _, why in sorted(misses, key=lambda m: not m[0])[:1])
            found.append(f"{log.name} matches nothing in the model{why}.")
    if (
        not has_model
        and all(bests)
        and not {*map(_workload, bests[0])} & {*map(_workload, bests[1])}
    ):
        why = explain_miss(bests[0][0].workload, target, bests[1])[1]
        found.append(f"The logs share no workload. Seen from the first, the second is: {why}.")
    if others := {target_name(r.target) for r in bests[1] if other_target(r.target, target)}:
        found.append(
            f"The recorded times are for different targets: {target_name(target)}, and "
            f"{', '.join(sorted(others))}."
        )
    return found


def _workload(record: Record) -> Workload:
    return record.workload
