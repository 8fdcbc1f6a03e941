"""Reads and applies AutoTVM's templates and contexts.

Records are built from plain JSON, and not by TVM's decoder.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from tvm import autotvm, te
from tvm.autotvm.task import space
from tvm.autotvm.task.task import TASK_TABLE, deserialize_args
from tvm.driver.build_module import schedule_to_module

from relaywatch.data.tuning import Record, Workload, autotvm_workload, mean_seconds
from relaywatch.errors import Unsupported, brief
from relaywatch.ir.tuners import ENTRY, ScheduleStep
from relaywatch.ir.tuners.building import logged_target
from relaywatch.results.tuning import Tuner

import_module("tvm.topi")  # which registers TVM's own templates


def workload_of(workload: Sequence[Any]) -> Workload:
    """Convert AutoTVM's tuple for a workload."""
    return autotvm_workload(workload[0], workload[1:])


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _task(workload: Workload) -> Any:
    name, *arguments = _frozen(json.loads(workload.key))
    return autotvm.task.Task(name, tuple(arguments))


def _known_task(workload: Workload) -> Any:
    if workload.op not in TASK_TABLE:
        raise Unsupported(
            f"unknown template {workload.op!r}. If it is your own, name its file with --templates"
        )
    return _task(workload)


def _config(record: Record | None) -> Any:
    if record is None:
        return space.FallbackConfigEntity()
    fields = {"index": 0, "code_hash": None, "entity": record.schedule}
    config = space.ConfigEntity.from_json_dict(fields)
    config.cost = record.seconds or 0.0
    return config


def _instantiate(task: Any, config: Any) -> tuple[Any, list[Any]]:
    """Return the schedule and the tensors, in the template's order and not AutoTVM's."""
    config.flop, template = 0, task.func
    with autotvm.task.ApplyConfig(config):
        if template.fcustomized is not None:
            schedule, tensors = template(*task.args)
        else:
            arguments = deserialize_args(task.args)
            result = template.fcompute(*arguments)
            tensors = [*(item for item in arguments if isinstance(item, te.Tensor)), result]
            schedule = template.fschedule([result])
    if not config.valid():
        raise Unsupported(f"its template rejects it: {'; '.join(map(str, config.errors))}")
    return schedule, list(tensors)


def unscheduled(tensors: Sequence[Any]) -> Any:
    """Return a module that computes the tensors on the default schedule."""
    results = [item.op for item in tensors if not isinstance(item.op, te.PlaceholderOp)]
    return schedule_to_module(te.create_schedule(list(dict.fromkeys(results))), tensors, ENTRY)


def schedule_steps(record: Record, target: Any) -> list[ScheduleStep]:
    """Return the kernel before and after scheduling.

    A configuration can change what a template computes, so the first uses the default one.
    """
    task = _known_task(record.workload)
    with target:
        schedule, tensors = _instantiate(task, _config(record))
        reference = tensors
        with suppress(Exception):  # not every template has a default
            usual = _instantiate(task, _config(None))[1]
            usual[-1] = _blocked_like(usual[-1], tensors[-1])
            reference = usual if _types(usual) == _types(tensors) else tensors
        scheduled = schedule_to_module(schedule, tensors, ENTRY)
        return [ScheduleStep("unscheduled", unscheduled(reference)), ScheduleStep("", scheduled)]


def _types(tensors: Sequence[Any]) -> list[str]:
    return [f"{tensor.dtype}{tensor.shape}" for tensor in tensors]


def _blocked_like(result: Any, model: Any) -> Any:
    """Return an NCHWc result with its channels in blocks of the size that `model` has."""
    if "NCHWc" not in result.op.tag or len(model.shape) != 5 or _types([result]) == _types([model]):
        return result
    old, new = result.shape[4], model.shape[4]

    def element(n: Any, block: Any, h: Any, w: Any, c: Any) -> Any:
        return result[n, (block * new + c) // old, h, w, (block * new + c) % old]

    is_same_size = int(result.shape[1] * old) == int(model.shape[1] * new)
    return te.compute(model.shape, element) if is_same_size else result


def as_measured(workload: Workload, record: Record | None, target: Any) -> Any:
    """Return the kernel as the tuner timed it, without the packing that Relay does in advance."""
    task, scope = _known_task(workload), autotvm.GLOBAL_SCOPE
    was_tuning, scope.in_tuning = scope.in_tuning, True
    try:
        with target:
            task.flop = 1  # or it is counted, which fails for some templates
            return schedule_to_module(*task.instantiate(_config(record)), ENTRY)
    finally:
        scope.in_tuning = was_tuning


def held_records(context: Any) -> list[tuple[Record, Any]]:
    """Return a context's records, each with the configuration that a query returns for it."""
    if isinstance(context, autotvm.task.ApplyGraphBest):
        pairs = list(context._records)
    else:
        best = [*context.best_by_model.values(), *context.best_by_targetkey.values()]
        pairs = list({id(pair[0]): pair for pair in best}.values())
    return [(_held(*pair), pair[0].config) for pair in pairs]


def _held(tried: Any, result: Any) -> Record:
    schedule = json.loads(json.dumps(tried.config.to_json_dict()["entity"], default=str))
    seconds = mean_seconds(result.costs, result.error_no)
    workload = workload_of(tried.task.workload)
    return Record(Tuner.AUTOTVM, workload, str(tried.target), seconds, schedule)


@contextmanager
def applying(
    records: Sequence[Record], complain: Callable[[Record, str], None], by_position: bool = False
) -> Iterator[dict[str, Any]]:
    """Open a context that applies the records. Yields the config that the `PassContext` needs."""
    pairs = []
    for record in records:
        try:
            target, task = logged_target(record.target), _task(record.workload)
            result = autotvm.MeasureResult((record.seconds or 0.0,), 0, 0, 0)
            pairs.append((autotvm.MeasureInput(target, task, _config(record)), result))
        except Exception as error:
            complain(record, f"this TVM cannot use it ({brief(error, 160)})")
        if record.workload.op not in TASK_TABLE:
            complain(record, f"unknown template {record.workload.op!r}")
    with (autotvm.apply_graph_best if by_position else autotvm.apply_history_best)(pairs):
        yield {}
