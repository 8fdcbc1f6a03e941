"""TVM's tuners. Each module turns its tuner's records into kernels, and reads its live objects."""

from __future__ import annotations

from importlib import import_module
from typing import Any, NamedTuple

from relaywatch.results.tuning import Tuner

ENTRY = "main"
_MODULES = {
    Tuner.META_SCHEDULE: "meta_schedule",
    Tuner.AUTOTVM: "autotvm",
    Tuner.GRAPH_TUNER: "autotvm",
    Tuner.AUTO_SCHEDULER: "auto_scheduler",
}


class Stage(NamedTuple):
    """A module with one kernel, `ENTRY`, and what was last done to it."""

    label: str
    module: Any


def adapter(tuner: Tuner) -> Any:
    """A module with `stages`, `as_measured`, `held_records`, `workload_of` and `applying`."""
    return import_module(f"{__name__}.{_MODULES[tuner]}")
