"""The files of a run folder, and which of them are RelayWatch's to remove."""

from __future__ import annotations

import json
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from relaywatch.data.tensors import Blob
from relaywatch.errors import UsageError
from relaywatch.results import StepDiff, diff_to_json
from relaywatch.runfolder.files import make_dated_folder, write_atomically

RUNS = "relaywatch-runs"
REPORT, PAGE, JOURNAL = "report.json", "report.html", "journal.jsonl"
INPUTS, SNAPSHOTS, WEIGHTS, DIFFS = "inputs", "snapshots", "weights", "diffs"
SETTINGS = "inputs/settings.json"
REDUCED = "reduced.json"  # lists those of the next files that are ours, and not the user's
SCRIPT, SCRIPT_DATA, ISSUE, ISSUE_PICTURE = "repro.py", "repro.npz", "issue.md", "issue.png"
MODULE_FILES = tuple(f"repro-{n}.{kind}" for n in ("before", "after") for kind in ("json", "txt"))
REDUCED_FILES = (SCRIPT, SCRIPT_DATA, ISSUE, ISSUE_PICTURE, *MODULE_FILES)
_FOLDERS = (INPUTS, SNAPSHOTS, WEIGHTS, DIFFS)
_DIGEST = re.compile(r"[0-9a-f]{32}")


class RunFolder:
    """Writes a run's files. The first failure is kept in `error`, since a verdict needs no disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None

    @staticmethod
    def create(out: Path | None) -> RunFolder:
        """Make a new folder under `relaywatch-runs/`, or clear `out` of the run that it held."""
        folder = RunFolder(out or Path(RUNS).absolute())
        with folder.writing():
            if out is None:
                folder.path = make_dated_folder(folder.path)
            else:
                out.mkdir(parents=True, exist_ok=True)
                _clear_run(out)
        return folder

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Catch an `OSError` in a `with` block, and keep it in `error`."""
        try:
            yield
        except OSError as error:
            self.error = self.error or error.strerror or str(error)

    def write(self, name: str, content: bytes | memoryview) -> bool:
        """Write a file whole or not at all, and return whether that worked."""
        target = self.path / name
        with self.writing():
            target.parent.mkdir(exist_ok=True)
            write_atomically(target, content)
            return True
        return False

    def write_source(self, blob: Blob) -> None:
        """Save a graph's or a kernel's JSON, unless it is there already."""
        name = f"{SNAPSHOTS}/{blob.digest}.json.z"
        if self.error is None and not (self.path / name).exists():
            self.write(name, zlib.compress(blob.data.data, 1))

    def write_weight(self, blob: Blob) -> None:
        """Save a constant's bytes, unless they are there already."""
        name = f"{WEIGHTS}/{blob.digest}.bin"
        if self.error is None and not (self.path / name).exists():
            self.write(name, blob.data.data)

    def write_diff(self, diff: StepDiff) -> None:
        """Save one step's diff."""
        text = json.dumps(diff_to_json(diff), separators=(",", ":"), allow_nan=False)
        if self.error is None:
            self.write(diff_name(diff.step), text.encode())

    def read_source(self, digest: str) -> Blob:
        """Return what `write_source` saved."""
        return Blob.of(zlib.decompress(self._stored(SNAPSHOTS, digest, ".json.z").read_bytes()))

    def read_weight(self, digest: str) -> Blob:
        """Return what `write_weight` saved."""
        return Blob(digest, np.fromfile(self._stored(WEIGHTS, digest, ".bin"), np.uint8))

    def _stored(self, kind: str, digest: str, suffix: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise ValueError(f"{digest!r} is not a digest")
        return self.path / kind / (digest + suffix)


def diff_name(step: int) -> str:
    """Return the path of a step's diff, inside the folder."""
    return f"{DIFFS}/step-{step}.json"


def require_usable(out: Path) -> None:
    """Raise `UsageError` if writing a run at `out` would overwrite something else."""
    with suppress(OSError):
        if out.exists() and not out.is_dir():
            raise UsageError(f"out={str(out)!r} is a file. Name a folder for the run.")
        clashes = [n for n in (REPORT, PAGE, *_FOLDERS) if (out / n).exists()]
        if clashes and not holds_a_run(out):
            raise UsageError(
                f"out={str(out)!r} already has a {clashes[0]!r} that is not part of a RelayWatch "
                "run. Name a new or empty folder."
            )


def holds_a_run(path: Path) -> bool:
    """Whether the folder has a journal that RelayWatch wrote."""
    with suppress(OSError), (path / JOURNAL).open("rb") as journal:
        return b'"relaywatch"' in journal.readline(200)
    return False


def _clear_run(path: Path) -> None:
    if holds_a_run(path):
        for name in (REPORT, PAGE):
            (path / name).unlink(missing_ok=True)
        for name in _FOLDERS:
            shutil.rmtree(path / name, ignore_errors=True)
        clear_reduction(path)


def reduced_files(path: Path) -> list[str]:
    """Return the names of the files that `relaywatch reduce` wrote in a run folder."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        listed = json.loads((path / REDUCED).read_bytes())["files"]
        return [*(name for name in REDUCED_FILES if name in listed), REDUCED]
    return []


def clear_reduction(path: Path) -> None:
    """Remove the files that `relaywatch reduce` wrote."""
    for name in reduced_files(path):
        (path / name).unlink(missing_ok=True)
