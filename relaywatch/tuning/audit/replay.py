"""Turns a record into a recording: the unscheduled kernel, its schedule, and TVM's lowering.

This runs in the `TuningChild`.
"""

from __future__ import annotations

from typing import NamedTuple

from relaywatch.data.recording import RecordedModule, RecordedStep
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tuning import Record
from relaywatch.errors import reason_of
from relaywatch.ir.compat.devices import target_text
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tuners import adapter, building
from relaywatch.record.snapshotter import Snapshotter
from relaywatch.results.tuning import Tuner
from relaywatch.tuning.recorded_build import recorded, target_for


class Replay(NamedTuple):
    """The snapshots of one record.

    `instructions` has a step for each instruction of a MetaSchedule trace. For other tuners it has
    one step, without a name.
    """

    original: Snapshot
    instructions: list[RecordedStep]
    lowering: RecordedModule
    build_error: str | None  # why TVM could not build it


def replay(record: Record, chosen_target: str | None) -> Replay:
    """Apply a record's schedule to its workload and build it, with a snapshot of each step."""
    tuner, target = adapter(record.tuner), target_for(record.target, chosen_target)
    schedule_steps, snapshotter = tuner.schedule_steps(record, target), Snapshotter()
    if record.tuner is Tuner.META_SCHEDULE:
        tuner.require_self_contained(schedule_steps)
    original, *states = (
        snapshotter.snapshot(ModuleView.of(stage.module)) for stage in schedule_steps
    )
    instructions = [
        RecordedStep(stage.label, snapshot=state, instruction=stage.label)
        for stage, state in zip(schedule_steps[1:], states, strict=True)
    ]
    passes, build_error = [], None
    try:
        _, recording = recorded(
            lambda: building.build_kernel(schedule_steps[-1].module, target), {}
        )
        passes = [step for module in recording.modules for step in module.steps]
    except Exception as error:
        build_error = reason_of(error)
    lowering = RecordedModule(None, passes, target=target_text(target))
    return Replay(original, instructions, lowering, build_error)
