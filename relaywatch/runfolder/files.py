"""Safe ways to make files and folders, for runs and for sweeps."""

from __future__ import annotations

import secrets
import time
from contextlib import suppress
from itertools import count
from pathlib import Path


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write a file so that it appears whole or not at all. Raises `OSError`."""
    partial = path.with_name(f".relaywatch-{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def make_dated_folder(parent: Path, prefix: str = "") -> Path:
    """Make a new folder that is named for the present time, and numbered if that name is taken."""
    parent.mkdir(parents=True, exist_ok=True)
    stem = prefix + time.strftime("%Y-%m-%d-%H%M%S")
    for number in count(1):
        path = parent / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            return path
    raise AssertionError("unreachable")
