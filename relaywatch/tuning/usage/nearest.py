"""Explains why no record matched a kernel, by the nearest record and how it differs."""

from __future__ import annotations

from collections.abc import Sequence

from relaywatch.data.tuning import Record, Workload, target_name, target_settings
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs import rank

_FAILED = "every measurement of it failed"
_OLD = "its record has AutoTVM's format 0.1, which TVM skips"
_OTHER_CODE = (
    "tuned for the same shapes but another computation: other fusion, attributes or TVM version"
)


def explain_miss(
    workload: Workload, target: str, records: Sequence[Record]
) -> tuple[Record | None, str]:
    """Return the record nearest to a workload, if any is related, and why it was not applied."""
    if not records:
        return None, "the log has no record that TVM can use"

    def distance(record: Record) -> tuple[object, ...]:
        other = record.workload
        is_elsewhere = other_target(record.target, target) is not None
        return other != workload, *_distance(other, workload), is_elsewhere, rank(record)

    related = [record for record in records if _is_related(record, workload)]
    if not related:
        return None, "the log has no record for this operator"
    nearest = min(related, key=distance)
    elsewhere = other_target(nearest.target, target)
    if nearest.workload != workload:
        return nearest, "; ".join(filter(None, [difference(nearest.workload, workload), elsewhere]))
    if nearest.seconds is None:
        return nearest, _FAILED
    if nearest.is_old:
        return nearest, _OLD
    if nearest.tuner is Tuner.META_SCHEDULE or elsewhere is None:
        return nearest, "the log has its record, but TVM did not apply it"
    return nearest, elsewhere


def difference(tuned: Workload, compiled: Workload) -> str:
    """Say how the workload that was tuned differs from the one that was compiled."""
    pairs = list(zip(tuned.operands, compiled.operands, strict=False))
    if _ranks(tuned) != _ranks(compiled) or (
        _family(tuned) != _family(compiled) and tuned.operands != compiled.operands
    ):
        return f"tuned for {tuned}"
    parts = []
    if reshaped := [(old, new) for old, new in pairs if old.shape != new.shape]:
        batches = {(old.shape[0], new.shape[0]) for old, new in reshaped}
        is_batch = all(old.shape[1:] == new.shape[1:] for old, new in reshaped)
        if is_batch and len(batches) == 1 and reshaped[0] == pairs[0]:
            parts.append("tuned for batch {}, compiled at batch {}".format(*batches.pop()))
        else:
            parts.append("tuned for {}, compiled for {}".format(*reshaped[0]))
    if retyped := [(old.dtype, new.dtype) for old, new in pairs if old.dtype != new.dtype]:
        parts.append("tuned for {}, compiled for {}".format(*retyped[0]))
    if tuned.settings and tuned.op != compiled.op:
        parts.append(f"tuned for the template {tuned.op}, compiled with {compiled.op}")
    elif tuned.settings != compiled.settings:
        old, new = (" ".join(side.settings) for side in (tuned, compiled))
        parts.append(f"tuned with the arguments {old}, compiled with {new}")
    return "; ".join(parts) or _OTHER_CODE


def other_target(tuned: str, compiled: str) -> str | None:
    """Say how two targets differ, or return None. An option counts only if both give it."""
    if not tuned or not compiled:
        return None
    old, new = target_settings(tuned), target_settings(compiled)
    shared = [key for key in ("kind", "keys", "mcpu", "arch") if old.get(key) and new.get(key)]
    machines = {str(side["mtriple"]).split("-")[0] for side in (old, new) if side.get("mtriple")}
    if len(machines) < 2 and all(_listed(old[key]) == _listed(new[key]) for key in shared):
        return None
    return f"tuned for another target ({target_name(tuned)}), compiled for {target_name(compiled)}"


def _listed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _is_related(record: Record, workload: Workload) -> bool:
    other = record.workload
    if other == workload or _family(other) == _family(workload):
        return True
    if record.tuner is Tuner.AUTO_SCHEDULER:  # a hash says nothing of the operator
        return bool(other.operands) and _ranks(other) == _ranks(workload)
    return bool(other.operands) and other.operands[:2] == workload.operands[:2]


def _family(workload: Workload) -> str:
    """Return the operator of a template: `conv2d` for `conv2d_NCHWc.x86` and `conv2d_nchw.cuda`."""
    return workload.op.split("_")[0] if workload.settings else workload.op


def _ranks(workload: Workload) -> list[int]:
    return [len(operand.shape) for operand in workload.operands]


def _distance(first: Workload, second: Workload) -> tuple[int, ...]:
    pairs = list(zip(first.operands, second.operands, strict=False))
    beyond_batch = sum(
        a != b for old, new in pairs for a, b in zip(old.shape[1:], new.shape[1:], strict=False)
    )
    return (
        _ranks(first) != _ranks(second),
        _family(first) != _family(second),
        beyond_batch,
        first.settings != second.settings,
        sum(old != new for old, new in pairs),
        first.op != second.op,
    )
