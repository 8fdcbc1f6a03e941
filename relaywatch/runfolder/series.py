"""Chooses the folder of each run that is given the same `out`."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

from relaywatch.runfolder.folder import RunFolder


class FolderSeries:
    """Gives `out`, then `out-2`, `out-3` and so on, and skips each that is taken.

    The user did not name the numbered folders. So one is used only if it is new or empty, or holds
    a run that got it by number too.
    """

    def __init__(self, out: Path | None) -> None:
        self._out = out
        self._numbers = count(1)
        self._lock = threading.Lock()

    def next(self) -> RunFolder:
        """Return the next run's folder, cleared of any earlier run."""
        if self._out is None:
            return RunFolder.create(None)
        with self._lock:
            if (number := next(self._numbers)) == 1:
                if RunFolder(self._out).obstacle() is None:
                    return RunFolder.create(self._out)
                number = next(self._numbers)
            while not _is_free(path := Path(f"{self._out}-{number}")):
                number = next(self._numbers)
            folder = RunFolder.create(path)
        folder.is_numbered = True
        return folder


def _is_free(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    folder = RunFolder(path)
    with suppress(OSError):
        is_reusable = folder.journal_header().get("is_numbered") or not any(path.iterdir())
        return bool(is_reusable) and not path.is_symlink() and folder.obstacle() is None
    return False
