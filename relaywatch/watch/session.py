"""One run: a recording, from any number of threads, and then its check."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Any

import tvm

from relaywatch.errors import UsageError, brief
from relaywatch.execute.pool import Pool
from relaywatch.intercept import intercepted
from relaywatch.intercept.interrupts import Interrupts
from relaywatch.intercept.tuning import TuningWatch
from relaywatch.ir.compat.registry import function_names
from relaywatch.ir.importers import is_importing
from relaywatch.options import Options
from relaywatch.record.recorder import Recorder
from relaywatch.results import Report, SkipCode
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.journal import Journal
from relaywatch.tuning.logs import Log
from relaywatch.tuning.usage import with_tuning
from relaywatch.watch.crash_guard import Guard, GuardProcess
from relaywatch.watch.prefetch import Prefetch
from relaywatch.watch.publish import check_recording, publish, unchecked

_INTERRUPTED = "it was interrupted"
_OWN_FAULT = "RelayWatch itself failed, which is a bug in it"


class Session:
    """One run. Report passes to `before_pass` and `after_pass`, or use `instrument()`; then
    `finish`.
    """

    def __init__(
        self, options: Options, make_guard: Callable[[Options, Path], Guard] = GuardProcess
    ) -> None:
        self._options, self._make_guard = options, make_guard
        self._already_handling = sys.exc_info()[1]
        self._folder = RunFolder.create(options.out)
        self._tuning = TuningWatch()
        self._journal = Journal(self._folder)
        self._recorders: dict[threading.Thread, Recorder] = {}
        self._lock = threading.RLock()
        self._is_recording = True
        self._pool: Pool | None = None
        self._prefetch: Prefetch | None = None
        self._while_recording = ExitStack()
        self._while_recording.callback(self._journal.close)
        self._interrupts = self._while_recording.enter_context(Interrupts())
        self.was_interrupted = False
        self.report: Report | None = None
        self._record(lambda _: self._start())

    def _start(self) -> None:
        self._pool = Pool(self._options.jobs)
        self._prefetch = Prefetch(self._journal.recording, self._options, self._pool)
        if self._folder.error is None:
            self._while_recording.callback(
                self._make_guard(self._options, self._folder.path).dismiss
            )
        self._while_recording.enter_context(intercepted(self))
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
        self._record(lambda recorder: recorder.before_pass(module, info, caller))
        self._tuning.before_pass(module, info)

    def after_pass(self, module: Any, info: Any) -> None:
        """Note that a pass has returned."""
        self._tuning.after_pass(module, info)
        self._record(lambda recorder: recorder.after_pass(module, info))

    def expect_edit(self, name: str, module: Any | None) -> None:
        """Say that a driver may edit `module` outside any pass. See `Recorder.expect_edit`."""
        self._record(lambda recorder: recorder.expect_edit(name, module))

    def note_error(self, error: BaseException) -> None:
        """Note an exception that is leaving a context. If a pass raised it, it is the reason."""
        self._record(lambda recorder: recorder.note_error(brief(error)))

    def _record(self, action: Callable[[Recorder], None]) -> None:
        """Runs `action` on this thread's recorder. An error stops the recording, not the user's
        build.
        """
        with self._lock:
            if not self._is_recording:
                return
            try:
                thread = threading.current_thread()
                if thread not in self._recorders:
                    self._recorders[thread] = Recorder(self._journal, self._tuning.set_open_pass)
                action(self._recorders[thread])
            except InterruptedError:
                raise
            except Exception as error:
                self._is_recording = False
                self._journal.set_open_pass(None)
                self._tuning.set_open_pass(None)
                reason = f"RelayWatch stopped recording: {brief(error)}"
                self._journal.recording.recorder_error = reason

    def _end_recording(self, error: BaseException | None) -> None:
        def end(own: Recorder) -> None:
            for thread, recorder in self._recorders.items():
                if not thread.is_alive():
                    recorder.end(None)
            reason = None if error is None else brief(error)
            if not own.end(reason):
                self._journal.recording.stray_error = reason

        with self._while_recording, self._lock:
            if not self.was_interrupted:
                self._record(end)
            self._is_recording = False
            self._recorders.clear()

    @property
    def propagating(self) -> BaseException | None:
        """The exception that is leaving the block. Meaningful only as the block ends."""
        error = sys.exc_info()[1]
        return None if error is self._already_handling else error

    def finish(
        self,
        amend: Callable[[Report], Report] = lambda report: report,
        tuning_log: Log | None = None,
    ) -> Report:
        """Stop recording, check, write the run folder, and return the report.

        `amend` may change the report before it is written. `tuning_log` is one that the caller
        applied itself. `report` is set even if this raises `UsageError` or `KeyboardInterrupt`.
        """
        error, report = self.propagating, unchecked(_INTERRUPTED, SkipCode.INTERRUPTED)
        by_signal = error is not None and self._interrupts.happened
        self.was_interrupted = by_signal or isinstance(error, KeyboardInterrupt)
        try:
            self._end_recording(error)
            if not self.was_interrupted:
                report = self._check(tuning_log)
        except UsageError as problem:
            report = unchecked(str(problem), SkipCode.BAD_USAGE)
            raise
        except KeyboardInterrupt:
            self.was_interrupted = True
            self._cancel()
            raise
        except Exception as problem:
            report = unchecked(f"{_OWN_FAULT}: {brief(problem)}")
            self._cancel()
        finally:
            if self._prefetch is not None:
                self._prefetch.abandon()
            if self._pool is not None:
                self._pool.close()
            self.report = publish(amend(report), self._folder)
        return self.report

    def _cancel(self) -> None:
        """Kills the workers, since one in the middle of a job cannot serve another check."""
        if self._pool is not None:
            self._pool.cancel()

    def _check(self, tuning_log: Log | None) -> Report:
        if self._pool is None:
            return unchecked(str(self._journal.recording.recorder_error), SkipCode.NOT_RECORDED)
        if self._prefetch is not None:
            self._prefetch.finish()
        self._pool.share_functions(function_names())
        recording, options = self._journal.recording, self._options
        report = check_recording(recording, options, self._pool, self._folder)
        return with_tuning(report, self._tuning, tuning_log, recording, options, self._pool)


@tvm.ir.instrument.pass_instrument
class _Listener:
    def __init__(self, session: Session) -> None:
        self._session = session

    def run_before_pass(self, module: Any, info: Any) -> None:
        self._session.before_pass(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        self._session.after_pass(module, info)

    def exit_pass_ctx(self) -> None:
        if error := self._session.propagating:
            self._session.note_error(error)


def _caller_of_tvm(hook: FrameType) -> FrameType | None:
    """The frame that is waiting for the pass, beneath those that only relay the hook."""
    frame = hook.f_back
    while frame is not None and (
        frame.f_code.co_filename.endswith("instrument.py") or frame.f_code.co_name == "cfun"
    ):
        frame = frame.f_back
    return frame
