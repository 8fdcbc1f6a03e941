"""One `with PassContext(...)` block under a watch."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from relaywatch.conclude import check_recording, publish, unchecked
from relaywatch.errors import UsageError, brief
from relaywatch.execute.pool import Pool
from relaywatch.intercept import intercepted
from relaywatch.ir.functions import function_names
from relaywatch.options import Options
from relaywatch.record.folder import RunFolder
from relaywatch.record.journal import Journal
from relaywatch.record.recorder import Recorder
from relaywatch.results import Report
from relaywatch.sentinel import Sentinel

_INTERRUPTED = "it was interrupted"


class Session:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._already_handling = sys.exc_info()[1]
        self._folder = RunFolder.create(options.out)
        self._journal = Journal(self._folder)
        self._recorder: Recorder | None = Recorder(self._journal)
        self._pool: Pool | None = None
        self._while_recording = ExitStack()
        self._while_recording.callback(self._journal.close)
        self.report: Report | None = None
        with self._never_failing():
            self._pool = Pool(options.jobs)
            if self._folder.error is None:
                self._while_recording.callback(Sentinel(options, self._folder.path).dismiss)
            self._while_recording.enter_context(intercepted(self))

    def before_pass(self, module: Any, info: Any, caller: FrameType | None) -> None:
        if self._recorder is not None:
            with self._never_failing():
                self._recorder.before_pass(module, info, caller)

    def after_pass(self, module: Any, info: Any) -> None:
        if self._recorder is not None:
            with self._never_failing():
                self._recorder.after_pass(module, info)

    def note_edit(self, name: str, before: Any, after: Any) -> None:
        if self._recorder is not None:
            with self._never_failing():
                self._recorder.note_edit(name, before, after)

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        """A fault of ours stops the recording, and not the user's build."""
        try:
            yield
        except Exception as error:
            self._recorder = None
            self._journal.now_in(None)
            self._journal.recording.doubts.append(f"RelayWatch stopped recording: {brief(error)}")

    @property
    def propagating(self) -> BaseException | None:
        """The exception that is leaving the block. Meaningful only as the block ends."""
        error = sys.exc_info()[1]
        return None if error is self._already_handling else error

    def finish(self) -> None:
        """Sets `report`, even if it then raises `UsageError` or `KeyboardInterrupt`."""
        error, report = self.propagating, unchecked(_INTERRUPTED)
        try:
            with self._while_recording:
                if self._recorder is not None and not isinstance(error, KeyboardInterrupt):
                    with self._never_failing():
                        self._recorder.end(error and brief(error))
            if not isinstance(error, KeyboardInterrupt):
                report = self._check()
        except UsageError as problem:
            report = unchecked(str(problem))
            raise
        except Exception as problem:
            report = unchecked(f"RelayWatch itself failed, which is a bug in it: {brief(problem)}")
        finally:
            if self._pool is not None:
                if not report.steps:
                    self._pool.cancel()  # a worker may be in the middle of a job
                self._pool.close()
            self.report = publish(report, self._folder)

    def _check(self) -> Report:
        if self._pool is None:
            return unchecked(self._journal.recording.doubts[0])
        self._pool.share_functions(function_names())
        return check_recording(self._journal.recording, self._options, self._pool, self._folder)
