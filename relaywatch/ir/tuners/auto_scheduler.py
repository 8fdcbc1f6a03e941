"""Reads and applies auto_scheduler's workloads, states and contexts."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import auto_scheduler
from tvm.auto_scheduler import measure_record
from tvm.auto_scheduler.workload_registry import WORKLOAD_FUNC_REGISTRY
from tvm.driver.build_module import schedule_to_module

from relaywatch.data.tuning import Record, Workload, auto_scheduler_workload, is_dag_hash
from relaywatch.errors import Unsupported, brief
from relaywatch.ir.tuners import ENTRY, ScheduleStep
from relaywatch.ir.tuners.autotvm import unscheduled
from relaywatch.ir.tuners.building import logged_target
from relaywatch.ir.tuners.common_workloads import find_tensors
from relaywatch.results.tuning import Tuner

_SETTINGS = {"relay.backend.use_auto_scheduler": True}
_HARDWARE = [1, 64, 64, 0, 0, 0, 0, 0]


def workload_of(key: str) -> Workload:
    """Return the workload that a workload key names."""
    return auto_scheduler_workload(str(key))


def sources_in(module: Any, target: Any) -> dict[str, str]:
    """Return the computations of a model by workload key. A log has only their hashes."""
    tasks, _ = auto_scheduler.extract_tasks(module, {}, target, include_simple_tasks=True)
    return {
        workload_of(task.workload_key).key: tvm.ir.save_json(task.compute_dag.tensors)
        for task in tasks
    }


def _dag(workload: Workload) -> Any:
    name = json.loads(workload.key)[0]
    if workload.source is not None:
        return auto_scheduler.ComputeDAG(list(tvm.ir.load_json(workload.source)))
    if is_dag_hash(name):
        if tensors := find_tensors(name, tuple(item.shape for item in workload.operands)):
            return auto_scheduler.ComputeDAG(tensors)
        raise Unsupported("the log has only a hash of its computation. Give the model with --model")
    if not callable(WORKLOAD_FUNC_REGISTRY.get(name)):
        raise Unsupported(
            f"unknown workload {name!r}. Name the file that registers it with --templates"
        )
    return auto_scheduler.ComputeDAG(workload.spelling)


def _load(key: str, target: str, steps: Any, seconds: float) -> tuple[Any, Any]:
    task = [key, target, _HARDWARE, "", 0, []]
    line = {"i": [task, [[], steps]], "r": [[seconds], 0, 0, 0], "v": "v0.6"}
    tried, result = measure_record.load_record_from_string(json.dumps(line))
    return tried, result


def _apply(record: Record, rewrite: int) -> Any:
    state = _load("[]", "llvm", record.schedule, 0.0)[0].state
    schedule, tensors = _dag(record.workload).apply_steps_from_state(state, rewrite)
    return schedule_to_module(schedule, list(tensors), ENTRY)


def schedule_steps(record: Record, target: Any) -> list[ScheduleStep]:
    """Return the kernel before and after scheduling.

    Weights keep their layout, so that both kernels take the same arguments.
    """
    with target:
        plain = unscheduled(list(_dag(record.workload).tensors))
        scheduled = _apply(record, auto_scheduler.LayoutRewriteOption.NO_REWRITE)
    return [ScheduleStep("unscheduled", plain), ScheduleStep("", scheduled)]


def as_measured(workload: Workload, record: Record | None, target: Any) -> Any:
    """Return the kernel as the tuner timed it, or unscheduled if there is no record."""
    with target:
        if record is None:
            return unscheduled(list(_dag(workload).tensors))
        task = json.loads(record.text)["i"][0]
        return _apply(record, int(task[4]) if len(task) > 4 else 0)


def held_records(context: Any) -> list[tuple[Record, Any]]:
    """Return a context's records, each with the state that a query returns. They have no target."""
    task, result = _load("[]", "llvm", [], 0.0)
    found = []
    for table in (context.best_by_targetkey, context.best_by_model):
        for names in table.values():
            for name, entries in names.items():
                for arguments, (state, seconds) in entries.items():
                    tried = auto_scheduler.MeasureInput(task.task, state)
                    steps = json.loads(measure_record.dump_record_to_string(tried, result))["i"][1]
                    workload = workload_of(json.dumps([name, *(arguments or ())]))
                    record = Record(Tuner.AUTO_SCHEDULER, workload, "", float(seconds), steps[1])
                    found.append((record, state))
    return found


@contextmanager
def applying(
    records: Sequence[Record], complain: Callable[[Record, str], None]
) -> Iterator[dict[str, Any]]:
    """Open a context that applies the records. Yields the config that the `PassContext` needs."""
    pairs = []
    for record in records:
        try:
            key, target = record.workload.spelling, str(logged_target(record.target))
            pairs.append(_load(key, target, record.schedule, record.seconds or 0.0))
        except Exception as error:
            complain(record, f"this TVM cannot use it ({brief(error, 160)})")
    with auto_scheduler.ApplyHistoryBest(pairs):
        yield _SETTINGS
