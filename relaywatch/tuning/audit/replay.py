"""A record as a recording: the unscheduled kernel, its schedule, and TVM's own lowering of that.

This runs in the helper process.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from relaywatch.data.recording import RecordedModule, RecordedStep, Recording
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tuning import Record
from relaywatch.errors import reason_of
from relaywatch.intercept.tuning import TuningWatch
from relaywatch.ir.building import parse_target
from relaywatch.ir.compat.devices import target_text
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tuners import adapter, building
from relaywatch.record.recorder import Recorder
from relaywatch.record.snapshotter import Snapshotter
from relaywatch.results.tuning import Tuner
from relaywatch.runfolder.journal import Journal

_T = TypeVar("_T")


class Replay(NamedTuple):
    """`instructions` has one step without a name, except for a MetaSchedule trace."""

    original: Snapshot
    instructions: list[RecordedStep]
    lowering: RecordedModule
    unbuilt: str | None  # why TVM could not build it


def target_for(logged: str, chosen: str | None) -> Any:
    return building.logged_target(logged) if chosen is None else parse_target(chosen)


def replay(record: Record, chosen_target: str | None) -> Replay:
    tuner, target = adapter(record.tuner), target_for(record.target, chosen_target)
    stages, saver = tuner.stages(record, target), Snapshotter()
    if record.tuner is Tuner.META_SCHEDULE:
        tuner.require_self_contained(stages)
    original, *states = (saver.snapshot(ModuleView.of(stage.module)) for stage in stages)
    instructions = [
        RecordedStep(stage.label, snapshot=state)
        for stage, state in zip(stages[1:], states, strict=True)
    ]
    lowering, unbuilt = RecordedModule(None, target=target_text(target)), None
    try:
        _, recording = recorded(lambda: building.build_kernel(stages[-1].module, target), {})
        lowering.steps = [step for module in recording.modules for step in module.steps]
    except Exception as error:
        unbuilt = reason_of(error)
    return Replay(original, instructions, lowering, unbuilt)


def recorded(
    build: Callable[[], _T], settings: Mapping[str, Any], watch: TuningWatch | None = None
) -> tuple[_T, Recording]:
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


def workloads_in(model: str, target: str, chosen_target: str | None) -> dict[str, str]:
    """By key, the computations that an auto_scheduler log for this model has only hashes of."""
    module = building.module_from_text(model)
    found = adapter(Tuner.AUTO_SCHEDULER).sources_in(module, target_for(target, chosen_target))
    return dict(found)
