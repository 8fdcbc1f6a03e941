"""One line of an AutoTVM or auto_scheduler log. It is read as JSON, and never evaluated."""

from __future__ import annotations

from relaywatch.data.tuning import (
    Record,
    auto_scheduler_workload,
    autotvm_workload,
    mean_seconds,
)
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.logs.lines import Line
from relaywatch.tuning.logs.old_autotvm import upgraded

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def parse_record(file: str, line: Line) -> Record:
    """Parse a line as a record. Raises one of `MALFORMED` for JSON that is not one."""
    row = line.value
    if "i" in row and isinstance(row["i"][0], list):
        (key, target, *_), (_, schedule) = row["i"]
        tuner, workload, result = Tuner.AUTO_SCHEDULER, auto_scheduler_workload(key), row["r"]
        is_old = False
    else:
        is_old = "input" not in row
        row = upgraded(row) if is_old else row
        target, name, arguments, _ = row["input"]
        tuner, workload = Tuner.AUTOTVM, autotvm_workload(name, arguments)
        schedule, result = row["config"]["entity"], row["result"]
    if not isinstance(schedule, list) or target.startswith("{"):
        raise ValueError("its schedule or target has another form")
    seconds = mean_seconds(result[0], result[1])
    return Record(
        tuner, workload, target.strip(), seconds, schedule, line.text, file, line.number, is_old
    )
