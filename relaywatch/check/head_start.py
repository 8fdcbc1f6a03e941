"""Running the original while the user's compile, which keeps to one core, is still going on."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import replace

from relaywatch.check.checker import check
from relaywatch.check.context import Context, Unseen
from relaywatch.data.device import CPU, DeviceChoice
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.record.recording import RecordedModule, Recording

_PATIENCE_SECONDS = 0.3  # a compile that is over sooner has nothing to gain


class HeadStart:
    """It only fills the caches, and calls no code of the user's. What it finds is found again."""

    def __init__(self, recording: Recording, options: Options, pool: Pool) -> None:
        self._recording, self._pool = recording, pool
        self._options = replace(options, reference=None, device=DeviceChoice(CPU))
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        if options.jobs > 1 and options.device.remote is None:
            self._thread.start()

    def _run(self) -> None:
        modules = self._recording.modules
        while not self._is_over.wait(_PATIENCE_SECONDS):
            if first := next((module for module in modules if len(module.steps) > 0), None):
                context = Context(self._options, self._pool, Unseen(), lambda name, arrays: None)
                with suppress(Exception):
                    check(Recording([RecordedModule(first.original)]), context)
                return

    def stop(self) -> None:
        """It does not begin after this."""
        self._is_over.set()

    def finish(self) -> None:
        """Waits for it, so that the pool is free."""
        self.stop()
        if self._thread.is_alive():
            self._pool.start_others()
            self._thread.join()
