"""One run: a recording, and then its check."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from relaywatch.check import start_building
from relaywatch.data.snapshot import Kernel
from relaywatch.errors import UsageError, brief
from relaywatch.execute.pool import Pool
from relaywatch.intercept.interrupts import INTERRUPTS
from relaywatch.ir.compat.registry import function_names
from relaywatch.options import Options
from relaywatch.results import Report, SkipCode
from relaywatch.runfolder.series import FolderSeries
from relaywatch.tuning.logs import Log
from relaywatch.tuning.usage import with_tuning
from relaywatch.watch.crash_guard import Guard, GuardProcess, say_interrupted
from relaywatch.watch.prefetch import Prefetch
from relaywatch.watch.publish import check_recording, publish, unchecked
from relaywatch.watch.recording import RecordingSession

_INTERRUPTED = "it was interrupted"
_OWN_FAULT = "RelayWatch itself failed, which is a bug in it"


class Session(RecordingSession):
    """A recording whose workers start with it. `finish` ends it, checks it and reports."""

    def __init__(
        self,
        options: Options,
        make_guard: Callable[[Options, Path], Guard] = GuardProcess,
        folders: FolderSeries | None = None,
    ) -> None:
        self._make_guard = make_guard
        self._pool: Pool | None = None
        self._prefetch: Prefetch | None = None
        self.report: Report | None = None
        super().__init__(options, folders)

    def _start(self) -> None:
        if self._folder.error is None:
            guard = self._make_guard(self._options, self._folder.path)
            self._until_published.callback(guard.dismiss)
        self._pool = Pool(self._options.jobs)
        self._prefetch = Prefetch(self._journal.recording, self._options, self._pool)
        super()._start()

    def finish(
        self,
        amend: Callable[[Report], Report] = lambda report: report,
        tuning_log: Log | None = None,
        *,
        despite_stop: bool = False,
    ) -> Report:
        """Stop recording, check, write the run folder, and return the report.

        `amend` may change the report before it is written. `tuning_log` is one that the caller
        applied itself. If Ctrl-C ended the block, nothing is checked, unless `despite_stop` is
        set. `report` is set even if this raises `UsageError` or `KeyboardInterrupt`.
        """
        error, report = self.propagating, unchecked(_INTERRUPTED, SkipCode.INTERRUPTED)
        with self._until_published, INTERRUPTS.held():
            self.was_interrupted = INTERRUPTS.is_stop(error) and not despite_stop
            try:
                self.end_recording(error)
                if not self.was_interrupted:
                    with INTERRUPTS.released():
                        checked = self._check(tuning_log)
                    report = checked
            except UsageError as problem:
                report = unchecked(str(problem), SkipCode.BAD_USAGE)
                raise
            except BaseException as problem:
                self._cancel()
                if INTERRUPTS.is_stop(problem) or not isinstance(problem, Exception):
                    self.was_interrupted, error = True, problem
                    raise
                report = unchecked(f"{_OWN_FAULT}: {brief(problem)}")
            finally:
                if self._prefetch is not None:
                    self._prefetch.abandon()
                if self._pool is not None:
                    self._pool.close()
                self._models, self._schedules = {}, []
                self.report = publish(amend(report), self._folder)
                if self.was_interrupted and not isinstance(error, KeyboardInterrupt):
                    with suppress(OSError, ValueError):  # it has no traceback to show for itself
                        say_interrupted(self._folder.path)
        return self.report

    def _cancel(self) -> None:
        """Kills the workers, since one in the middle of a job cannot serve another check."""
        if self._pool is not None:
            self._pool.cancel()

    def _states_before(self, kernel: Kernel) -> list[tuple[str, Kernel]]:
        return [state for each in self._schedules for state in each.states_before(kernel)]

    def _check(self, tuning_log: Log | None) -> Report:
        if self._pool is None:
            return unchecked(str(self._journal.recording.recorder_error), SkipCode.NOT_RECORDED)
        recording, options = self._journal.recording, self._options
        start_building(recording, options, self._pool)
        if self._prefetch is not None:
            self._prefetch.finish()
        self._pool.share_functions(function_names())
        report = check_recording(
            recording, options, self._pool, self._folder, self._models, self._states_before
        )
        return with_tuning(report, self._tuning, tuning_log, recording, options, self._pool)
