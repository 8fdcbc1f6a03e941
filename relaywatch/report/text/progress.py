"""Shows a progress bar during long checks, and says what a very long one is waiting for."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from relaywatch.report.text.terminal import inert, write

_QUIET_SECONDS = 1.0


class ProgressBar:
    """A context manager that shows a bar on standard error after a second, on a terminal only."""

    def __init__(self) -> None:
        console = Console(file=sys.stderr, force_jupyter=False)
        self._bar = Progress(
            TextColumn("RelayWatch"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("reading the snapshots", total=None)
        self._timer = threading.Timer(_QUIET_SECONDS, self._bar.start)
        self._timer.daemon = True
        self._is_shown = console.is_terminal and not console.is_dumb_terminal

    def __enter__(self) -> ProgressBar:
        if self._is_shown:
            self._timer.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._is_shown:
            self._timer.cancel()
            self._timer.join()
            self._bar.stop()

    def expect(self, total: float) -> None:
        """Set the total amount of work."""
        self._bar.update(self._task, total=total)

    def advance(self, amount: float, doing: str) -> None:
        """Add to the work done, and show what is being done now."""
        self._bar.update(self._task, advance=amount, description=inert(doing)[:60])

    def note_wait(self, message: str) -> None:
        """Print a line that stays, on a terminal or not."""
        line = Text(f"RelayWatch: {inert(message)}")
        with suppress(OSError, ValueError):  # a closed or full stream
            self._bar.console.print(line) if self._is_shown else write(line)
