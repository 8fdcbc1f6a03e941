"""Follows the tree of passes, and keeps those that are applied to the user's modules.

Most passes are not: constant folding, for one, compiles thousands of helper modules. A pass is the
user's if it is handed the very functions that the last one returned. A pass can also
overwrite a constant of those functions, which is looked for whenever one begins or returns.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from relaywatch.data.recipe import Recipe
from relaywatch.data.recording import SCHEDULE, Interruption, OpenStep
from relaywatch.ir.compat.devices import current_target
from relaywatch.ir.kernels import is_packed
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.passes.builtin import native_pass_names
from relaywatch.ir.passes.constructors import Recipes
from relaywatch.ir.passes.user_code import users_place
from relaywatch.ir.schedules import Primitive
from relaywatch.record.kernel_lowering import TentativeSteps, merge_kernel_passes
from relaywatch.record.module_history import Applied, Mark, ModuleHistory, scheduling_pass
from relaywatch.record.schedule_steps import ScheduleSteps
from relaywatch.results import FindingKind, StepKind
from relaywatch.runfolder.journal import Journal

_DIED = "the process died in this pass (a segfault, an abort or a kill)"
_CAUGHT = "raised an exception, which the calling code caught"


@dataclass
class _OpenPass:
    """`owner` is None for a pass on a helper module. `view` follows the passes nested in it."""

    name: str
    info: Any
    caller: FrameType | None
    owner: ModuleHistory | TentativeSteps | None = None
    before: ModuleView | None = None
    view: ModuleView | None = None
    mark: Mark | None = None
    started: float = 0.0
    inner_seconds: float = 0.0
    has_steps_inside: bool = False
    tentative: TentativeSteps | None = (
        None  # inner passes on an edited copy, which may become the result
    )
    lowered_kernels: dict[str, TentativeSteps] | None = (
        None  # set in the pass that schedules kernels
    )
    kernel: str | None = None
    error: str | None = None
    traceback: str | None = None
    was_stopped: bool = False  # by a signal, so it is not to blame if it never returns
    parents: tuple[str, ...] = ()
    recipe: Recipe | None = None


class Recorder:
    """Records the passes of one thread.

    `on_pass` is told whenever another of the user's passes becomes the innermost, or none is
    running. `on_module` is given the number and the functions of each new module.
    """

    def __init__(
        self,
        journal: Journal,
        on_pass: Callable[[OpenStep | None], None] = lambda _: None,
        on_module: Callable[[int, ModuleView], None] = lambda *_: None,
    ) -> None:
        self._journal, self._on_pass, self._on_module = journal, on_pass, on_module
        self._recipes = Recipes()
        self._native_names = native_pass_names()
        self._histories: list[ModuleHistory] = []
        self._stack: list[_OpenPass] = []
        self._running_pass: _OpenPass | None = None
        self._edit: tuple[str, ModuleView] | None = None
        self.schedules = ScheduleSteps(journal, self._history_for)

    def before_pass(self, module: Any, info: Any, caller: FrameType | None) -> None:
        """Note that a pass begins. `caller` is the frame that is waiting for it."""
        self._drop_abandoned()
        opened = _OpenPass(str(info.name).strip(), info, caller)
        if not self._stack:
            view = ModuleView.of(module)
            self.schedules.record_used_in(view)
            self._apply_edit(view)
            self._follow(opened, self._history_for(view), view)
        else:
            self._place_inside(opened, self._stack[-1], module)
        self._stack.append(opened)
        self._record_running_pass()
        opened.started = time.perf_counter()

    def after_pass(self, module: Any, info: Any) -> None:
        """Note that a pass has returned, and save its result if the module is the user's."""
        ended = time.perf_counter()
        if not any(opened.info.same_as(info) for opened in self._stack):
            return  # it began before the watch did
        while not (closed := self._stack.pop()).info.same_as(info):
            pass  # an inner pass raised, and this one dealt with it
        if closed.owner is not None:
            self._set_open_pass(None)  # a death while saving is not the pass's doing
            self._running_pass = None
            after = ModuleView.of(module)
            self._close(closed, after, ended - closed.started - closed.inner_seconds)
            if isinstance(closed.owner, ModuleHistory) and closed.before is not None:
                self.schedules.note_pass_result(closed.owner, closed.before, after)
            if not self._stack:
                for history in self._histories:
                    history.drop_early_saves()
            if self._stack:
                parent = self._stack[-1]
                parent.inner_seconds += time.perf_counter() - closed.started
                if parent.owner is closed.owner:
                    parent.view, parent.has_steps_inside = after, True
        if not self._stack:
            self.schedules.leave_passes()
        self._record_running_pass()

    def note_primitive(self, change: Primitive, split: Callable[[], Sequence[Primitive]]) -> None:
        """Note a change that a schedule has made. `split` gives its primitives."""
        self._drop_abandoned()
        self.schedules.add(change, split, is_in_pass=bool(self._stack))

    def expect_edit(self, name: str, module: Any | None) -> None:
        """Say that a driver may edit `module` before its first pass. None withdraws that.

        Such an edit is recorded as a step called `name`.
        """
        self._edit = None if module is None else (name, ModuleView.of(module))

    @property
    def is_in_pass(self) -> bool:
        """Whether a pass on one of the user's modules has begun and not returned."""
        return self._innermost() is not None

    def note_error(self, error: str, traceback: str | None = None) -> None:
        """Keep an exception's text, as the reason in case the innermost pass never returns."""
        if self._stack and not self._stack[-1].error:
            self._stack[-1].error, self._stack[-1].traceback = error, traceback

    def note_stop(self) -> None:
        """Note that Ctrl-C or the like came during the open passes, unless one had raised."""
        if self._stack and self._stack[-1].error is None:
            for opened in self._stack:
                opened.was_stopped = True

    def end(self, error: str | None) -> bool:
        """End the recording, and return whether a pass was still open.

        `error` describes an exception that is leaving the block.
        """
        if error is not None:
            self.note_error(error)
        was_open = self._interrupt()
        self._stack.clear()
        self._record_running_pass()
        self.schedules.record_unused()
        return was_open

    def _apply_edit(self, edited: ModuleView) -> None:
        edit, self._edit = self._edit, None
        history = edit and self._history_for(edit[1])
        if edit and history and not history.continues_with(edited):
            history.apply(Applied(edit[0], (), 0.0, edit[1], edited))

    def _history_for(self, view: ModuleView, place: str | None = None) -> ModuleHistory | None:
        for history in reversed(self._histories):
            if history.continues_with(view):
                if not history.was_edited(view, is_near_python=True):
                    return history
                self._histories.remove(history)  # as any edit outside a pass, it starts a module
                break
        if not view.graph and all(map(is_packed, view.kernels.values())):
            return None  # empty, or the leftovers of a split into host and device code
        self._histories.append(ModuleHistory(view, self._journal, place or users_place()))
        self._on_module(self._histories[-1].number, view)
        return self._histories[-1]

    def _follow(
        self, opened: _OpenPass, owner: ModuleHistory | TentativeSteps | None, view: ModuleView
    ) -> None:
        if owner is None:
            return
        opened.owner, opened.before, opened.view = owner, view, view
        opened.parents = tuple(outer.name for outer in self._stack)
        opened.recipe = self._recipes.recipe([o.info for o in (opened, *reversed(self._stack))])
        if isinstance(owner, ModuleHistory):
            opened.mark = owner.mark()
            owner.note_scope(current_target())
            if opened.name == scheduling_pass(view):
                opened.lowered_kernels = {}

    def _place_inside(self, opened: _OpenPass, parent: _OpenPass, module: Any) -> None:
        scheduling = next(
            (outer for outer in self._stack if outer.lowered_kernels is not None), None
        )
        if parent.owner is not None and parent is not scheduling:
            assert parent.view is not None
            view = ModuleView.of(module)
            opened.kernel = parent.kernel
            if view.same_as(parent.view):
                self._record_edit_before(opened, parent)
                self._follow(opened, parent.owner, view)
            elif parent.tentative is not None and view.same_as(parent.tentative.head):
                self._follow(opened, parent.tentative, view)
            elif view.variables.keys() & parent.view.variables.keys():
                parent.tentative = TentativeSteps(view, view)
                self._follow(opened, parent.tentative, view)
            if isinstance(opened.owner, TentativeSteps) and not self._is_native(opened):
                self._save_tentative_steps(view)
        elif scheduling is not None and not any(outer.kernel for outer in self._stack):
            assert scheduling.lowered_kernels is not None
            view = ModuleView.of(module)
            if not view.graph and len(view.kernels) == 1:
                (opened.kernel,) = view.kernels
                lowered = scheduling.lowered_kernels.get(opened.kernel)
                if lowered is None or not view.same_as(lowered.head):
                    lowered = scheduling.lowered_kernels[opened.kernel] = TentativeSteps(view, view)
                self._follow(opened, lowered, view)

    def _is_native(self, opened: _OpenPass) -> bool:
        """Whether it is one of TVM's C++ passes. Only its name can tell."""
        return opened.name.rpartition(".")[2] in self._native_names

    def _record_edit_before(self, opened: _OpenPass, parent: _OpenPass) -> None:
        """Records a constant that `parent` has overwritten, or `opened` would get the blame."""
        history, view = parent.owner, parent.view
        if isinstance(history, ModuleHistory) and view is not None:
            are_native = self._is_native(parent) and self._is_native(opened)
            if history.was_edited(view, is_near_python=not are_native):
                own = Applied(parent.name, parent.parents, 0.0, view, view, True, parent.recipe)
                history.apply(own, only_if_changed=True)

    def _save_tentative_steps(self, view: ModuleView) -> None:
        """Saves the steps that may be adopted, as a Python pass among them begins or returns.

        They are otherwise saved when they are adopted, and would all show what it overwrote.
        """
        if place := self._innermost():
            place[0].was_edited(view, is_near_python=True)
            for tentative in (outer.tentative for outer in self._stack if outer.tentative):
                place[0].save_early([tentative.start, *(step.after for step in tentative.steps)])

    def _close(self, closed: _OpenPass, after: ModuleView, seconds: float) -> None:
        owner, view = closed.owner, closed.view
        assert owner is not None and view is not None and closed.before is not None
        is_python = not self._is_native(closed)
        returns_to_python = not self._stack or not self._is_native(self._stack[-1])
        was_edited = isinstance(owner, ModuleHistory) and owner.was_edited(
            view, is_near_python=is_python or returns_to_python
        )
        if closed.mark and after.same_as(closed.before) and not after.same_as(view):
            assert isinstance(owner, ModuleHistory)
            owner.roll_back(closed.mark)  # it only tried its inner passes out
            view, closed.has_steps_inside = closed.before, False
        own = Applied(closed.name, closed.parents, seconds, view, after, recipe=closed.recipe)
        if closed.lowered_kernels is not None:
            steps = list(merge_kernel_passes(own, closed.lowered_kernels))
        elif _adopts(closed.tentative, after):
            assert closed.tentative is not None
            steps = [
                replace(own, after=closed.tentative.start, is_interim=True),
                *closed.tentative.steps,
            ]
        else:
            steps = [] if closed.has_steps_inside and after.same_as(view) else [own]
        for step in steps:
            owner.apply(step)
        if was_edited and isinstance(owner, ModuleHistory):
            owner.apply(replace(own, before=after), only_if_changed=True)
        if isinstance(owner, TentativeSteps) and is_python:
            self._save_tentative_steps(after)

    def _innermost(self) -> tuple[ModuleHistory, _OpenPass] | None:
        """The open pass that an exception or a segfault would be blamed on."""
        mine = [opened for opened in self._stack if isinstance(opened.owner, ModuleHistory)]
        if not mine or not isinstance(history := mine[-1].owner, ModuleHistory):
            return None
        lowered_kernels = mine[-1].lowered_kernels or {}
        lowering = [o for o in self._stack if o.kernel and o.owner is lowered_kernels.get(o.kernel)]
        return history, (lowering or mine)[-1]

    def _record_running_pass(self) -> None:
        place = self._innermost()
        if (place and place[1]) is not self._running_pass:
            self._running_pass = place and place[1]
            death = place and (place[0].number, _interruption(place[1], FindingKind.DIED, _DIED))
            self._set_open_pass(death)

    def _set_open_pass(self, place: OpenStep | None) -> None:
        self._journal.set_open_pass(place)
        self._on_pass(place)

    def _interrupt(self) -> bool:
        place = self._innermost()
        if place is not None and place[1].was_stopped:
            self._journal.cut_short(f"{place[1].name} was interrupted")
        elif place is not None:
            error = self._stack[-1].error
            reason = f"raised {error}" if error else _CAUGHT
            raised = _interruption(place[1], FindingKind.RAISED, reason)
            raised = replace(raised, error_text=error, traceback=self._stack[-1].traceback)
            self._journal.interrupt(place[0].number, raised)
        return place is not None

    def _drop_abandoned(self) -> None:
        """Closes the passes that raised. No hook fires then, but their callers leave the stack."""
        if not self._stack:
            return
        live, frame = set(), sys._getframe().f_back
        while frame is not None:
            live.add(id(frame))
            frame = frame.f_back
        if id(self._stack[0].caller) not in live:
            self._interrupt()
        self._stack = [opened for opened in self._stack if id(opened.caller) in live]


def _adopts(tentative: TentativeSteps | None, result: ModuleView) -> bool:
    """Whether a pass returned the result of its inner passes, which then become steps.

    InferType alone does not count, since each of Relay's function passes ends with it.
    """
    if tentative is None or not result.same_as(tentative.head):
        return False
    return any(step.name != "InferType" for step in tentative.steps)


def _interruption(opened: _OpenPass, cause: FindingKind, reason: str) -> Interruption:
    if opened.lowered_kernels is not None:  # outside any TIR pass, it is computing a schedule
        parents = (*opened.parents, opened.name)
        return Interruption(
            SCHEDULE, parents, reason, None, opened.recipe, StepKind.SCHEDULE, cause
        )
    return Interruption(
        opened.name, opened.parents, reason, opened.kernel, opened.recipe, cause=cause
    )
