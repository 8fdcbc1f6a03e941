"""Builds a kernel or a model and records its passes. This runs in the `TuningChild`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from relaywatch.data.recording import Recording
from relaywatch.intercept.tuning import TuningWatch
from relaywatch.ir.building import parse_target
from relaywatch.ir.tuners import building
from relaywatch.record.recorder import Recorder
from relaywatch.runfolder.journal import Journal

_T = TypeVar("_T")


def target_for(logged: str, chosen: str | None) -> Any:
    """Return the TVM target to build for: the user's choice, or else the one in the log."""
    return building.logged_target(logged) if chosen is None else parse_target(chosen)


def recorded(
    build: Callable[[], _T], settings: Mapping[str, Any], watch: TuningWatch | None = None
) -> tuple[_T, Recording]:
    """Call `build` in a pass context with `settings`. Return its result and the recording."""
    watch = watch or TuningWatch()
    journal = Journal()
    recorder, caller = Recorder(journal, watch.set_open_pass), sys._getframe()

    def before(module: Any, info: Any) -> None:
        recorder.before_pass(module, info, caller)
        watch.before_pass(module, info)

    def after(module: Any, info: Any) -> None:
        watch.after_pass(module, info)
        recorder.after_pass(module, info)

    with building.observed(before, after, settings):
        return build(), journal.recording
