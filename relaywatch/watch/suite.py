"""Watches a test suite for the pytest plugin, with one run for each test that applies a pass."""

from __future__ import annotations

import hashlib
import inspect
import re
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from relaywatch import options
from relaywatch.errors import UsageError
from relaywatch.ir.compat import require_tvm
from relaywatch.report.text import terminal, wording
from relaywatch.results import FindingKind, Report, Verdict
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.series import FolderSeries

require_tvm()

from relaywatch.intercept.everywhere import Everywhere  # noqa: E402
from relaywatch.intercept.interrupts import INTERRUPTS  # noqa: E402
from relaywatch.intercept.schedules import notice_last_changes  # noqa: E402
from relaywatch.watch.crash_guard import GuardProcess  # noqa: E402
from relaywatch.watch.session import Session  # noqa: E402

_NO_PASS = "No TVM pass ran while RelayWatch was watching, so nothing was checked."
_LONGEST_NAME = 80


class Conclusion(NamedTuple):
    """A test's outcome for pytest's summary, and the text to fail it with, if it should fail."""

    outcome: str
    detail: str = ""
    failure: str | None = None


class SuiteWatch:
    """Sends each pass to the test that is running.

    `stderr` is a descriptor that pytest does not capture, for the report on a process that died.
    """

    def __init__(self, out: Path, patches: ExitStack, stderr: int) -> None:
        self._out, self._stderr = out, stderr
        self._test: WatchedTest | None = None
        patches.enter_context(Everywhere(self._session).listening())

    def _session(self) -> Session | None:
        return None if self._test is None else self._test.session()

    def begin(self, test_id: str, arguments: Mapping[str, Any]) -> WatchedTest:
        """Start watching a test. Its run folder is named after `test_id`."""
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", test_id.split("::", 1)[-1])[:_LONGEST_NAME]
        digest = hashlib.sha256(test_id.encode(errors="replace")).hexdigest()[:8]
        folder = self._out / f"{readable.strip('-')}-{digest}"
        self._test = WatchedTest(folder, arguments, self._stderr)
        return self._test


class WatchedTest:
    """What the `relaywatch` fixture gives."""

    def __init__(self, folder: Path, arguments: Mapping[str, Any], stderr: int) -> None:
        self._folder = folder
        self._make_guard = partial(GuardProcess, stderr=stderr)
        self._series: dict[Path, FolderSeries] = {}
        self._arguments: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._is_listening = True
        self._runs = self._fuzz_runs = 0
        self.configure(**arguments)
        self._until_over = ExitStack()
        self._until_over.enter_context(INTERRUPTS.listening())  # the session starts in a hook

    def configure(self, **arguments: Any) -> None:
        """Set arguments of `RelayWatch`, for the passes that follow."""
        if self._session is not None:
            raise UsageError(
                "A pass has already run. Call `relaywatch.configure` before the passes, or call "
                "`relaywatch.check()` first."
            )
        known = [name for name in inspect.signature(options.parse).parameters if name != "on_drift"]
        if unknown := [name for name in arguments if name not in known]:
            raise UsageError(f"There is no argument {unknown[0]!r}. Use {', '.join(known)}.")
        self._options = options.parse(**{**self._arguments, **arguments})
        self._arguments.update(arguments)

    def check(self) -> Report:
        """Return the report on the passes so far. Those passes will then not fail the test."""
        if (report := self._finish()) is None:
            raise UsageError(_NO_PASS)
        return report

    def fuzz(self, *passes: Any, count: int = 50, seed: int = 0) -> int:
        """Check `count` generated programs that the passes change, and return how many were.

        Raises `DriftError` if it finds a bug, and `UsageError` if it could check too few.
        """
        from relaywatch.fuzzing.run.in_test import fuzz_in_test  # a listed exception to the layers

        was_listening, self._is_listening = self._is_listening, False
        self._runs += 1
        self._fuzz_runs += 1
        out = self._options.out or self._folder
        try:
            folder = Path(f"{out}-fuzz" + f"-{self._fuzz_runs}" * (self._fuzz_runs > 1))
            test_file = Path(inspect.stack(0)[1].filename)
            return fuzz_in_test(passes, count, seed, self._arguments, folder, test_file)
        finally:
            self._is_listening = was_listening

    def session(self) -> Session | None:
        """Return the session, which the first pass starts, so a test with no pass costs nothing."""
        if not self._is_listening:
            return None
        with self._lock:
            if self._session is None:
                self._runs += 1
                out = self._options.out or self._folder
                folders = self._series.setdefault(out, FolderSeries(out))
                self._session = Session(self._options, self._make_guard, folders)
            return self._session

    def conclude(self, *, is_strict: bool, expects_passes: bool) -> Conclusion:
        """Check the test's passes. `is_strict` also fails it if they could not be checked."""
        try:
            report = self._finish()
        except UsageError as error:
            return Conclusion("misconfigured", failure=str(error))
        finally:
            self._is_listening = False
            self._until_over.close()
        if report is None:
            if self._runs:
                return Conclusion("judged by the test")
            return Conclusion("ran no pass", failure=_NO_PASS if expects_passes else None)
        summary = terminal.summary(report).plain
        # The test has seen a pass's exception itself, and may well have expected it.
        if wrong := next((f for f in report.findings if f.kind is not FindingKind.RAISED), None):
            headline = wording.finding_sentence(report, wrong)
            return Conclusion(str(wrong.status), terminal.inert(headline), summary)
        if report.verdict is Verdict.INCONCLUSIVE:
            reason = terminal.inert(report.reason or "")
            return Conclusion("inconclusive", reason, summary if is_strict else None)
        if report.findings:
            return Conclusion("raised in a pass", failure=None)
        self._discard(report)
        return Conclusion("clean")

    def abandon(self) -> None:
        """Stop watching a test that was skipped or interrupted, and remove its run."""
        self._is_listening = False
        with self._until_over, suppress(UsageError):
            if report := self._finish():
                self._discard(report)

    def _finish(self) -> Report | None:
        notice_last_changes()  # which may start the session
        was_listening, self._is_listening = self._is_listening, False
        session, self._session = self._session, None
        try:
            return None if session is None else session.finish()
        finally:
            self._is_listening = was_listening

    def _discard(self, report: Report) -> None:
        if report.folder is not None and self._options.out is None:
            RunFolder(report.folder).discard()
            with suppress(OSError):
                report.folder.parent.rmdir()
