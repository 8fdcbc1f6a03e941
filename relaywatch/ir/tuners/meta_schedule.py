"""Reads and applies MetaSchedule's workloads, traces and databases, on TVM 0.26 and later."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms

from relaywatch.data.tuning import (
    RECORDS_FILE,
    WORKLOADS_FILE,
    Operand,
    Record,
    Workload,
    mean_seconds,
)
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.devices import target_text
from relaywatch.ir.compat.errors import trace_error
from relaywatch.ir.compat.nodes import structural_hash
from relaywatch.ir.compat.registry import find_function
from relaywatch.ir.schedules import replayed
from relaywatch.ir.tir.nodes import BLOCKS, buffer_type, kind_of, parameter_buffers, post_order
from relaywatch.ir.tuners import ScheduleStep
from relaywatch.results.tuning import Tuner

_CALLS_OUT = re.compile(r'"tirx?\.(\w*(?:extern|packed|ffi_kernel)\w*)"|"(pragma_import\w*)"')
_MOST_NAMED_BLOCKS = 4
_STOCK_DATABASES = ("JSONDatabase", "MemoryDatabase")


def read_workload(text: str) -> tuple[Workload, frozenset[str]]:
    """Parse a line of the workload file. Return the workload, and the names of its blocks."""
    module = ms.database.Workload.from_json(json.loads(text)).mod
    return _describe(module, text), frozenset(["root", *_block_names(_function(module))])


def workload_of(kernel: Any) -> Workload:
    """Return the workload under which a database would look up a PrimFunc."""
    normalise = find_function("tvm.s_tir.meta_schedule.normalize_mod")
    assert normalise is not None
    return _as_workload(normalise(kernel))


def _as_workload(module: Any) -> Workload:
    return _describe(module, json.dumps(ms.database.Workload(module).as_json()))


def _describe(module: Any, source: str) -> Workload:
    function = _function(module)
    kinds = [buffer_type(item) for item in parameter_buffers(function) if item is not None]
    operands = [Operand(tuple(map(_dim, kind.shape)), str(kind.dtype)) for kind in kinds]
    names = [name.removeprefix("T_") for name in _block_names(function)]
    op = "+".join(names[:_MOST_NAMED_BLOCKS]) + ("+…" if names[_MOST_NAMED_BLOCKS:] else "")
    return Workload(str(structural_hash(module)), op or "kernel", tuple(operands), (), source)


def _dim(size: Any) -> int | str:
    return int(size) if kind_of(size) in ("int", "IntImm") else str(size)


def _function(module: Any) -> Any:
    (function,) = module.functions.values()
    return function


def _block_names(function: Any) -> list[str]:
    blocks = (node for node in post_order(function.body) if kind_of(node) in BLOCKS)
    return [name for block in blocks if (name := str(block.name_hint)) != "root"]


def _module_of(workload: Workload) -> Any:
    if workload.source is None or not workload.operands:
        raise Unsupported(f"this TVM cannot load its workload, {workload.op}")
    return ms.database.Workload.from_json(json.loads(workload.source)).mod


def _load(record: Record) -> Any:
    """Load a record through files, since only TVM's parser gives its numbers the right types."""
    _module_of(record.workload)
    if any(instruction[0] == "Tensorize" for instruction in record.schedule[0]):
        import_module("tvm.s_tir.tensor_intrin")  # slow, so only when it is needed
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / WORKLOADS_FILE).write_text(f"{record.workload.source}\n")
        line = json.dumps([0, [record.schedule, [record.seconds or 0.0], None, None]])
        (Path(folder) / RECORDS_FILE).write_text(f"{line}\n")
        try:
            return ms.database.JSONDatabase(work_dir=folder).get_all_tuning_records()[0]
        except Exception as error:
            cause = trace_error(error)
            raise Unsupported(f"this TVM cannot replay its trace: {cause[:200]}") from error


def schedule_steps(record: Record, target: Any = None) -> list[ScheduleStep]:
    """Return the unscheduled kernel, then the kernel after each instruction that changes it."""
    loaded = _load(record)
    states = list(replayed(loaded.workload.mod, loaded.trace))
    found = [ScheduleStep("unscheduled", tvm.IRModule({"main": _function(loaded.workload.mod)}))]
    for number, (line, before, after) in enumerate(states, 1):
        if not after.same_as(before):
            (kernel,) = after.kernels.values()
            label = f"{number} of {len(states)}: {line}"
            is_tensorize = line.startswith("sch.tensorize(")
            found.append(ScheduleStep(label, tvm.IRModule({"main": kernel}), is_tensorize))
    return found


def require_self_contained(found: Sequence[ScheduleStep]) -> None:
    """Raise `Unsupported` if a kernel from a log calls external code.

    TVM's own tensor intrinsics are allowed to.
    """
    allowed: set[tuple[str, str]] = set()
    for stage in found:
        calls = set(_CALLS_OUT.findall(tvm.ir.save_json(stage.module)))
        if stage.is_tensorize:
            allowed |= calls
        if foreign := sorted(calls - allowed):
            name = "".join(foreign[0])
            raise Unsupported(f"its kernel uses {name}, and a log is not allowed to run code")


def as_measured(workload: Workload, record: Record | None, target: Any) -> Any:
    """Return the kernel as the tuner timed it, without the block that lays out a weight."""
    found = [ScheduleStep("", _module_of(workload))] if record is None else schedule_steps(record)
    require_self_contained(found)
    module = found[-1].module
    if record is not None:
        return s_tir.transform.RemoveWeightLayoutRewriteBlock(True)(module)
    if "gpu" not in target.keys:
        return module
    dlight = import_module("tvm.s_tir.dlight")
    rules = (dlight.gpu.Matmul, dlight.gpu.Reduction, dlight.gpu.Fallback)
    with target:
        return dlight.ApplyDefaultSchedule(*(rule() for rule in rules))(module)


def files_of(database: Any) -> tuple[Path, Path] | None:
    """Return the files of a JSON database's records and workloads, or None for another kind."""
    if kind_of(database) != "JSONDatabase":
        return None
    return Path(str(database.path_tuning_record)), Path(str(database.path_workload))


def members_of(database: Any) -> list[Any]:
    """Return the databases that a union is made of, or else the database itself."""
    inner = getattr(database, "databases", None)
    return [database] if inner is None else [leaf for item in inner for leaf in members_of(item)]


def is_readable(database: Any) -> bool:
    """Whether it is one of TVM's own databases. Querying the user's own may have side effects."""
    return kind_of(database) in _STOCK_DATABASES


def held_records(database: Any) -> list[Record]:
    """Return a database's records, each with TVM's own record as its `schedule`."""
    if not is_readable(database):
        return []
    workloads: dict[Any, Workload] = {}
    found = []
    for item in database.get_all_tuning_records():
        if item.workload not in workloads:
            workloads[item.workload] = _as_workload(item.workload.mod)
        seconds = mean_seconds([float(cost) for cost in item.run_secs or ()])
        target = "" if item.target is None else target_text(item.target).text
        found.append(Record(Tuner.META_SCHEDULE, workloads[item.workload], target, seconds, item))
    return found


def with_trace(record: Record) -> Record:
    """Return a record from `held_records` with its trace as JSON, as in a log."""
    if isinstance(record.schedule, list):
        return record
    with tempfile.TemporaryDirectory() as folder:
        database, held = ms.database.JSONDatabase(work_dir=folder), record.schedule
        workload = database.commit_workload(held.workload.mod)
        database.commit_tuning_record(ms.database.TuningRecord(held.trace, workload))
        return record._replace(schedule=json.loads((Path(folder) / RECORDS_FILE).read_text())[1][0])


def matched_workload(database: Any, workload: Workload, target: Any) -> Workload | None:
    """Return the workload whose record the database gives for this one.

    They may differ, since a database can be set to match kernels that share an anchor block.
    """
    if not is_readable(database):
        return None
    found = database.query_tuning_record(_module_of(workload), target, "main")
    return None if found is None else _as_workload(found.workload.mod)


@contextmanager
def applying(
    records: Sequence[Record], complain: Callable[[Record, str], None]
) -> Iterator[dict[str, Any]]:
    """Open a database of the records. Yields the config that the `PassContext` needs."""
    database = ms.database.MemoryDatabase()
    for record in records:
        try:
            require_self_contained(schedule_steps(record))
            loaded = _load(record)
        except Unsupported as error:
            complain(record, str(error))
            continue
        workload = database.commit_workload(loaded.workload.mod)
        database.commit_tuning_record(
            ms.database.TuningRecord(loaded.trace, workload, loaded.run_secs)
        )
    with database:
        yield {}
