"""Runs the original on a spare core while the user's compile is still going on."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import replace

from relaywatch.check import check
from relaywatch.data.device import CPU, DeviceChoice
from relaywatch.data.recording import RecordedModule, Recording
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.report.text.progress import ProgressBar

_DELAY_SECONDS = 0.3  # a compile that is over sooner has nothing to gain


class Prefetch:
    """A thread that checks the first module with no steps, only to fill the caches.

    It calls no code of the user's, and its report is dropped. It shows no bar, but does say when
    a kernel is taking long.
    """

    def __init__(self, recording: Recording, options: Options, pool: Pool) -> None:
        self._recording, self._pool = recording, pool
        self._options = replace(options, reference=None, device=DeviceChoice(CPU))
        self._is_over, self._has_begun = threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        if options.jobs > 1 and options.device.remote is None:
            self._thread.start()

    def _run(self) -> None:
        modules = self._recording.modules
        while not self._is_over.wait(_DELAY_SECONDS):
            if first := next((module for module in modules if len(module.steps) > 0), None):
                self._has_begun = self._pool.is_ahead = True
                with suppress(Exception):
                    recording = Recording([RecordedModule(first.original)])
                    check(recording, self._options, self._pool, progress=ProgressBar())
                self._pool.is_ahead = False
                return

    def finish(self) -> None:
        """Wait for the thread, so that the pool is free."""
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()

    def abandon(self) -> None:
        """Stop the thread, killing the workers if it is using them."""
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join(0 if self._has_begun else _DELAY_SECONDS)
        if self._thread.is_alive():
            self._pool.cancel()
            self._thread.join()
