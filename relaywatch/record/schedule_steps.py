"""Turns schedules into steps, or inside a pass keeps them in case that pass is blamed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from relaywatch.data.snapshot import Kernel
from relaywatch.ir.compat.devices import current_target
from relaywatch.ir.kernels import save_kernel
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.schedules import Primitive
from relaywatch.record.module_history import Applied, ModuleHistory
from relaywatch.record.schedule_log import ScheduleLog
from relaywatch.results import StepKind
from relaywatch.runfolder.journal import Journal

_FindHistory: TypeAlias = Callable[[ModuleView, str | None], ModuleHistory | None]


class ScheduleSteps:
    """The schedules of one thread. `history_for` takes a module, and the place that changes it."""

    def __init__(self, journal: Journal, history_for: _FindHistory) -> None:
        self._journal, self._history_for = journal, history_for
        self._outside, self._inside = ScheduleLog(), ScheduleLog()
        self._made_by_passes: dict[Kernel, tuple[Callable[[], list[tuple[str, Any]]], Any]] = {}

    def add(
        self, change: Primitive, split: Callable[[], Sequence[Primitive]], *, is_in_pass: bool
    ) -> None:
        """Note a change that a schedule has made."""
        (self._inside if is_in_pass else self._outside).add(change, split)

    def record_used_in(self, view: ModuleView) -> None:
        """Record the schedules that made kernels of a module, which a pass is about to get."""
        for primitives in self._outside.take_used_in(view):
            self._record(primitives)

    def record_unused(self) -> None:
        """Record the schedules whose results no pass was given."""
        schedules, candidates = self._outside.take_unused()
        self._journal.recording.candidates += candidates
        self._outside = ScheduleLog()
        for primitives in schedules:
            self._record(primitives)

    def note_pass_result(
        self, history: ModuleHistory, before: ModuleView, after: ModuleView
    ) -> None:
        """Keep the schedule of each kernel that a pass has changed. Nothing is saved yet."""
        for name in before.kernels.keys() & after.kernels.keys() if self._inside else ():
            old, new, saved = before.kernels[name], after.kernels[name], history.saved_kernel(name)
            states = None if old.body.same_as(new.body) else self._inside.states_of(old, new)
            if saved is not None and states is not None:
                self._made_by_passes.setdefault(saved, (states, after.kernels))

    def leave_passes(self) -> None:
        """Drop the schedules that the passes which have ended did not use."""
        self._inside = ScheduleLog()

    def states_before(self, kernel: Kernel) -> list[tuple[str, Kernel]]:
        """Return the instructions by which a pass made a kernel, each with what it left."""
        states, siblings = self._made_by_passes.get(kernel, (list, {}))
        return [(text, save_kernel(function, siblings)[0]) for text, function in states()]

    def _record(self, primitives: Sequence[Primitive]) -> None:
        history = self._history_for(primitives[0].before, primitives[0].place)
        if history is None:
            return
        history.note_scope(current_target())
        for each in primitives:
            history.apply(
                Applied(
                    each.name,
                    (),
                    0.0,
                    each.before,
                    each.after,
                    recipe=each.recipe,
                    kind=StepKind.SCHEDULE,
                    instruction=each.instruction,
                    relaid_parameter=each.relaid_parameter,
                ),
                only_if_changed=True,
            )
