"""Reports each change that a `Schedule` makes to its kernels.

A primitive that Python calls is seen as it returns. One that C++ calls is noticed later, and found
by replaying the schedule's trace. Nothing is saved here: a kernel is immutable once it is held.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType
from typing import Any, Protocol

from relaywatch.intercept.patches import SharedPatches, patched
from relaywatch.ir import schedules
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.passes.user_code import place_of
from relaywatch.ir.schedules import Primitive

_MOST_FOLLOWED = 64  # schedules of one thread
_CALLER = 2  # the depth of a wrapper's caller, counting the frame of `patched`


class ScheduleListener(Protocol):
    """Is told of each change."""

    def note_primitive(self, change: Primitive, split: Callable[[], Sequence[Primitive]]) -> None:
        """Note a change. `split` gives the primitives that it is made of, and may be slow."""


@dataclass
class _Followed:
    start: ModuleView | None  # None if the schedule was made unseen
    last: ModuleView
    instructions: int
    is_new: bool = True  # no pass has begun or returned since it was first seen


class _Thread(threading.local):
    def __init__(self) -> None:
        # The keys keep their schedules alive, so that no other gets the same address.
        self.followed: dict[Any, _Followed] = {}
        self.is_busy = False


_THREAD = _Thread()
_LISTENERS: list[Callable[[], ScheduleListener | None]] = []


@contextmanager
def listening_to_schedules(listener: Callable[[], ScheduleListener | None]) -> Iterator[None]:
    """Tell whichever listener the function gives, in the thread that changed a schedule."""
    release = _PATCHES.hold()
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        _LISTENERS.remove(listener)
        release()


def notice_changes() -> None:
    """Report what C++ has done to this thread's schedules."""
    for schedule in [] if _THREAD.is_busy else list(_THREAD.followed):
        with suppress(Exception):
            _catch_up(schedule).is_new = False


def notice_changes_in_pass() -> None:
    """Do the same as a pass returns, and stop following the schedules that it made."""
    own = [schedule for schedule, followed in _THREAD.followed.items() if followed.is_new]
    notice_changes()
    for schedule in own:
        del _THREAD.followed[schedule]


def notice_last_changes() -> None:
    """Do the same as a watch ends, and stop following any."""
    notice_changes()
    _THREAD.followed.clear()


def _patch(patches: ExitStack) -> None:
    patches.callback(lambda: _THREAD.followed.clear())
    with suppress(ImportError, AttributeError):  # TVM before 0.8 has no such schedules
        owner = schedules.schedule_class()
        for name in schedules.primitive_names():
            patches.enter_context(patched(owner, name, partial(_call, name)))
        patches.enter_context(patched(owner, "__init__", _create))
        patches.enter_context(patched(owner, "copy", _copy))
        patches.enter_context(patched(schedules.trace_class(), "apply_to_schedule", _apply_trace))


_PATCHES = SharedPatches(_patch)


@contextmanager
def _busy() -> Iterator[None]:
    was_busy, _THREAD.is_busy = _THREAD.is_busy, True
    try:
        yield
    finally:
        _THREAD.is_busy = was_busy


def _is_ignored() -> bool:
    """Whether the caller is another primitive, a replay, or MetaSchedule with a candidate."""
    if isinstance(threading.current_thread(), threading._DummyThread):  # one of TVM's own
        return True
    frame: FrameType | None = sys._getframe()
    while frame is not None and not _THREAD.is_busy:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("tvm.") and ".meta_schedule." in module and "testing" not in module:
            return True
        frame = frame.f_back
    return _THREAD.is_busy


def _create(create: Any, schedule: Any, *arguments: Any, **keywords: Any) -> None:
    create(schedule, *arguments, **keywords)
    with suppress(Exception):
        if not _is_ignored():
            view = ModuleView.of(schedule.mod)
            _follow(schedule, _Followed(view, view, 0))


def _copy(copy: Any, schedule: Any) -> Any:
    made = copy(schedule)
    with suppress(Exception):
        if not _is_ignored():
            _follow(made, replace(_catch_up(schedule), is_new=True))
    return made


def _apply_trace(apply: Any, trace: Any, sch: Any, *arguments: Any, **keywords: Any) -> Any:
    result = apply(trace, sch, *arguments, **keywords)
    with suppress(Exception):
        if not _is_ignored():
            _catch_up(sch, place_of(sys._getframe(_CALLER)))
    return result


def _call(method: str, primitive: Any, schedule: Any, *arguments: Any, **keywords: Any) -> Any:
    followed = None
    with suppress(Exception):  # a fault of ours must not fail the user's call
        if not _is_ignored():
            given = schedules.resolved(schedule, arguments)
            named = {key: schedules.resolved(schedule, item) for key, item in keywords.items()}
            followed = _catch_up(schedule)
    with _busy():
        result = primitive(schedule, *arguments, **keywords)
    if followed is not None:
        with suppress(Exception):
            before, place = _advance(schedule, followed), place_of(sys._getframe(_CALLER))
            change = Primitive(method, before, followed.last, place, given, named)
            _report(change, lambda: [change])
    return result


def _follow(schedule: Any, followed: _Followed) -> _Followed:
    _THREAD.followed[schedule] = followed
    if len(_THREAD.followed) > _MOST_FOLLOWED:
        _catch_up(oldest := next(iter(_THREAD.followed)))
        del _THREAD.followed[oldest]
    return followed


def _catch_up(schedule: Any, place: str | None = None) -> _Followed:
    """Reports any change since the schedule was last seen."""
    if (followed := _THREAD.followed.get(schedule)) is None:
        return _follow(schedule, _Followed(None, ModuleView.of(schedule.mod), 0))
    first, before = followed.instructions, _advance(schedule, followed)
    change = Primitive("", before, followed.last, place)
    trace, span = schedule.trace, range(first, followed.instructions)

    def split() -> Sequence[Primitive]:
        with _busy():
            return schedules.split_by_trace(change, followed.start, trace, span)

    _report(change, split)
    return followed


def _advance(schedule: Any, followed: _Followed) -> ModuleView:
    """Notes the schedule's present state, and returns the one before."""
    before, trace = followed.last, schedule.trace
    followed.last = ModuleView.of(schedule.mod)
    followed.instructions = 0 if trace is None else len(trace.insts)
    return before


def _report(change: Primitive, split: Callable[[], Sequence[Primitive]]) -> None:
    if change.changed:
        for listener in dict.fromkeys(filter(None, [find() for find in list(_LISTENERS)])):
            listener.note_primitive(change, split)
