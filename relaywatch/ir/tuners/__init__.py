"""TVM's tuners. Each module turns its tuner's records into kernels, and reads its live objects."""

from __future__ import annotations

from typing import Any, NamedTuple

from relaywatch.results.tuning import Tuner

ENTRY = "main"


class ScheduleStep(NamedTuple):
    """A module whose one kernel is `ENTRY`, at one point in applying a record's schedule."""

    label: str  # what was last done to it
    module: Any
    is_tensorize: bool = False  # that was MetaSchedule's `tensorize` instruction


def adapter(tuner: Tuner) -> Any:
    """Return the module for a tuner. Each is imported only when needed, since TVM may lack it.

    All have `schedule_steps`, `as_measured`, `held_records`, `workload_of` and `applying`.
    """
    if tuner is Tuner.META_SCHEDULE:
        from relaywatch.ir.tuners import meta_schedule

        return meta_schedule
    if tuner is Tuner.AUTO_SCHEDULER:
        from relaywatch.ir.tuners import auto_scheduler

        return auto_scheduler
    from relaywatch.ir.tuners import autotvm  # which also serves the graph tuner

    return autotvm
