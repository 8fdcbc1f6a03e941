"""Records a compile into a journal, from any number of threads."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

import tvm

from relaywatch.data.recording import OpenStep, RecordedModule
from relaywatch.errors import brief
from relaywatch.frameworks.source import SourceModel
from relaywatch.intercept import intercepted
from relaywatch.intercept.calls import listening_to_calls
from relaywatch.intercept.imports import is_importing, models_in
from relaywatch.intercept.interrupts import INTERRUPTS
from relaywatch.intercept.schedules import (
    listening_to_schedules,
    notice_changes,
    notice_changes_in_pass,
    notice_last_changes,
)
from relaywatch.intercept.tuning import TuningWatch
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.schedules import Primitive
from relaywatch.options import Options
from relaywatch.record.call_log import CallLog, OpenCall
from relaywatch.record.recorder import Recorder
from relaywatch.record.schedule_steps import ScheduleSteps
from relaywatch.runfolder.journal import Journal
from relaywatch.runfolder.series import FolderSeries

_LONGEST_TRACEBACK = 20_000


class RecordingSession:
    """Report passes to `before_pass` and `after_pass`, or use `instrument()`; then `end_recording`.

    It starts no process and checks nothing. `folders` is for a run that is one of several with the
    same `out`.
    """

    def __init__(self, options: Options, folders: FolderSeries | None = None) -> None:
        self._options = options
        self._already_handling = sys.exc_info()[1]
        self._process = os.getpid()
        self._tuning = TuningWatch()
        self._recorders: dict[threading.Thread, Recorder] = {}
        self._models: dict[int, dict[str, SourceModel]] = {}  # by module and function
        self._schedules: list[ScheduleSteps] = []  # once the recording has ended
        self._lock = threading.RLock()
        self._is_recording = True
        self._noted_stop = INTERRUPTS.latest
        self._while_recording, self._until_published = ExitStack(), ExitStack()
        self.was_interrupted = False
        self.was_compile_interrupted = False  # known only if `note_compile_error` is called
        with INTERRUPTS.held():
            self._until_published.enter_context(INTERRUPTS.listening())
            self._folder = (folders or FolderSeries(options.out)).next()
            self._journal = Journal(self._folder)
            self._calls = CallLog(self._journal)
            self._while_recording.callback(self._journal.close)
            self._record(lambda _: self._start())

    def _start(self) -> None:
        self._while_recording.enter_context(intercepted(self))
        self._while_recording.enter_context(listening_to_calls(self))
        own = threading.get_ident()
        self._while_recording.enter_context(
            listening_to_schedules(lambda: self if threading.get_ident() == own else None)
        )
        with self._tuning.guarded():
            self._while_recording.enter_context(self._tuning.listening())

    def instrument(self) -> Any:
        """Return a pass instrument that only records, for contexts other than the watch's own."""
        return _Listener(self)

    def before_pass(self, module: Any, info: Any) -> None:
        """Note that a pass begins. It must be called directly from an instrument's hook."""
        if is_importing():
            return  # an importer tries passes out on parts of the model
        caller = _caller_of_tvm(sys._getframe(1))
        with INTERRUPTS.in_hook():
            notice_changes()
            self._record(lambda recorder: recorder.before_pass(module, info, caller))
            self._tuning.before_pass(module, info)

    def after_pass(self, module: Any, info: Any) -> None:
        """Note that a pass has returned."""
        with INTERRUPTS.in_hook():
            self._tuning.after_pass(module, info)
            notice_changes_in_pass()
            self._record(lambda recorder: recorder.after_pass(module, info))

    def note_primitive(self, change: Primitive, split: Callable[[], Sequence[Primitive]]) -> None:
        """Note a change that a schedule has made. See `Recorder.note_primitive`."""
        if not is_importing():
            self._record(lambda recorder: recorder.note_primitive(change, split))

    def add_module(self, module: RecordedModule) -> None:
        """Add a module whose steps are known already."""
        self._record(lambda _: self._journal.add_module(module))

    def expect_edit(self, name: str, module: Any | None) -> None:
        """Say that a driver may edit `module` outside any pass. See `Recorder.expect_edit`."""
        self._record(lambda recorder: recorder.expect_edit(name, module))

    def note_error(self, error: BaseException) -> None:
        """Note an exception that is leaving a context. If a pass raised it, it is the reason."""
        self._record(lambda recorder: recorder.note_error(brief(error), _traceback(error)))

    def note_compiling(self, is_compiling: Callable[[], bool]) -> None:
        """Note whether any thread is in a compile. Until this is called, any moment may be."""
        self._record(lambda _: self._journal.set_compiling(is_compiling()))

    def note_compile_error(self, error: BaseException) -> None:
        """Note an exception that has left a compile, even if the user's code will catch it."""
        self.was_compile_interrupted |= INTERRUPTS.is_stop(error)

        def note(recorder: Recorder) -> None:
            recorder.note_error(brief(error), _traceback(error))
            if not recorder.is_in_pass:
                self._journal.cut_short(brief(error))

        self._record(note)

    def note_built(self, place: int | str) -> None:
        """Note a driver's result, unless a pass called that driver."""
        self._record(lambda own: None if own.is_in_pass else self._calls.note_built(place))

    def note_copy(self, source: int | str, place: int | str) -> None:
        """Note that one runtime module, or library, has the code of another."""
        self._record(lambda _: self._calls.note_copy(source, place))

    def before_call(
        self, place: int | None, function: str, arguments: Sequence[Any], names: Sequence[str]
    ) -> Callable[[Any], None]:
        """Note a call on a built module, and return what to give its result to."""
        opened: list[OpenCall] = []

        def begin(recorder: Recorder) -> None:
            if not (recorder.is_in_pass or is_importing()):
                opened.append(self._calls.begin(place, function, arguments, names))

        def end(result: Any) -> None:
            if opened:
                self._record(lambda _: self._calls.end(opened[0], result))

        self._record(begin)
        return end

    def _note_open_pass(self, place: OpenStep | None) -> None:
        self._tuning.set_open_pass(place)
        if place is not None:
            self._calls.note_pass(place[0])

    def _record(self, action: Callable[[Recorder], None]) -> None:
        """Runs `action` on this thread's recorder. An error stops the recording, not the user's
        build.
        """
        if os.getpid() != self._process:
            return  # a fork of the user's process must not write to the journal
        with INTERRUPTS.held(), self._lock:
            if not self._is_recording:
                return
            try:
                thread = threading.current_thread()
                if thread not in self._recorders:
                    self._recorders[thread] = Recorder(
                        self._journal, self._note_open_pass, self._find_models
                    )
                if INTERRUPTS.latest not in (None, self._noted_stop):
                    self._noted_stop = INTERRUPTS.latest
                    self._recorders[thread].note_stop()
                action(self._recorders[thread])
            except Exception as error:
                self._is_recording = False
                self._tuning.set_open_pass(None)
                self._journal.stop_recording(f"RelayWatch stopped recording: {brief(error)}")

    def _find_models(self, module: int, view: ModuleView) -> None:
        if self._options.uses_imports:
            with suppress(Exception):  # the passes are still checked, and the coverage shows it
                self._models[module] = models_in(view)

    def end_recording(self, error: BaseException | None) -> None:
        """Close the journal. `error` is the exception that ended the compile."""
        journal, script_error = self._journal, None

        def end(own: Recorder) -> None:
            nonlocal script_error
            for thread, recorder in self._recorders.items():
                if not thread.is_alive():
                    recorder.end(None)
                elif recorder is not own:
                    recorder.schedules.record_unused()
            reason = None if error is None else brief(error)
            if error is not None:
                own.note_error(brief(error), _traceback(error))
            if not own.end(reason) and reason is not None:
                if journal.is_compiling is None:
                    journal.cut_short(reason)
                elif journal.recording.stray_error is None:
                    script_error = reason

        notice_last_changes()
        with self._while_recording, self._lock:
            if not self.was_interrupted:
                self._record(end)
            elif self._is_recording:
                journal.set_open_pass(None)
            journal.end(script_error)
            self._is_recording = False
            self._schedules = [recorder.schedules for recorder in self._recorders.values()]
            self._recorders.clear()

    @property
    def propagating(self) -> BaseException | None:
        """The exception that is leaving the block. Meaningful only as the block ends."""
        error = sys.exc_info()[1]
        return None if error is self._already_handling else error


@tvm.ir.instrument.pass_instrument
class _Listener:
    def __init__(self, session: RecordingSession) -> None:
        self._session = session

    def run_before_pass(self, module: Any, info: Any) -> None:
        self._session.before_pass(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        self._session.after_pass(module, info)

    def exit_pass_ctx(self) -> None:
        if error := self._session.propagating:
            self._session.note_error(error)


def _traceback(error: BaseException) -> str:
    """An exception as Python prints it. A long one keeps its end, where the error is."""
    text = "".join(traceback.format_exception(error))
    return text if len(text) <= _LONGEST_TRACEBACK else f"…\n{text[-_LONGEST_TRACEBACK:]}"


def _caller_of_tvm(hook: FrameType) -> FrameType | None:
    """The frame that is waiting for the pass, beneath those that only relay the hook."""
    frame = hook.f_back
    while frame is not None and (
        frame.f_code.co_filename.endswith("instrument.py") or frame.f_code.co_name == "cfun"
    ):
        frame = frame.f_back
    return frame
