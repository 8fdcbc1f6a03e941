"""The files of a run folder, and which of them are RelayWatch's to remove."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from relaywatch.data.tensors import Blob
from relaywatch.errors import UsageError
from relaywatch.results import StepDiff, diff_to_json
from relaywatch.runfolder.files import make_dated_folder
from relaywatch.runfolder.manifest import MANIFEST, Manifest, not_ours

RUNS = "relaywatch-runs"
REPORT, PAGE, JOURNAL = "report.json", "report.html", "journal.jsonl"
INPUTS, SNAPSHOTS, WEIGHTS, DIFFS = "inputs", "snapshots", "weights", "diffs"
SETTINGS, OPERATOR, CALLS = "inputs/settings.json", "inputs/operator.json", "inputs/calls.json"
REDUCED = "reduced.json"  # lists those of the next files that the last reduction wrote
SCRIPT, SCRIPT_DATA, ISSUE, ISSUE_PICTURE = "repro.py", "repro.npz", "issue.md", "issue.png"
STANDALONE_SCRIPT = "repro-standalone.py"
MODULE_FILES = tuple(f"repro-{n}.{kind}" for n in ("before", "after") for kind in ("json", "txt"))
REDUCED_FILES = (SCRIPT, STANDALONE_SCRIPT, SCRIPT_DATA, ISSUE, ISSUE_PICTURE, *MODULE_FILES)
_FOLDERS = (INPUTS, SNAPSHOTS, WEIGHTS, DIFFS)
_DIGEST = re.compile(r"[0-9a-f]{32}")
_REFERENCE = f"{INPUTS}/reference.npz"
# The names in the subfolders that a run may write, or that a reader would take for the run's.
_RESERVED = re.compile(
    rf"{SNAPSHOTS}/{_DIGEST.pattern}\.json\.z|{WEIGHTS}/{_DIGEST.pattern}\.bin"
    rf"|{DIFFS}/step-\d+\.json|{INPUTS}/module\d+-entry\d+-call\d+\.npz|{SETTINGS}|{_REFERENCE}"
    rf"|{INPUTS}/operator\.(json|npz)|{CALLS}|{INPUTS}/calls-step-\d+\.json"
)


class RunFolder:
    """Writes a run's files. The first failure is kept in `error`, since a verdict needs no disk.

    It never replaces or removes a file that is not in its `manifest`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None
        self.is_numbered = False  # `FolderSeries` chose its name, and not the user

    @staticmethod
    def create(out: Path | None) -> RunFolder:
        """Make a new folder under `relaywatch-runs/`, or clear `out` of the run that it held."""
        folder = RunFolder(out or Path(RUNS).absolute())
        with folder.writing():
            if out is None:
                folder.path = make_dated_folder(folder.path)
            else:
                out.mkdir(parents=True, exist_ok=True)
                folder.clear()
        return folder

    @property
    def manifest(self) -> Manifest:
        """The files that RelayWatch wrote here."""
        return Manifest(self.path, self._recognise)

    def journal_header(self) -> dict[str, Any]:
        """Return the first line of the journal, or nothing if RelayWatch did not write one."""
        with suppress(OSError), (self.path / JOURNAL).open("rb") as journal:
            header = _as_object(journal.readline(200))
            return header if header.get("event") == "relaywatch" and "format" in header else {}
        return {}

    def obstacle(self) -> str | None:
        """Return why a run cannot be written here without harm to the user's files, or None."""
        with suppress(OSError):
            if self.path.exists() and not self.path.is_dir():
                return "it is a file"
            is_known = holds_a_run(self.path) or (self.path / MANIFEST).exists()
            if (self.path / MANIFEST).is_symlink():
                return _not_of_a_run(MANIFEST)
            for name in _FOLDERS:
                found = self.path / name
                if found.is_symlink() or (found.exists() and not (is_known and found.is_dir())):
                    return _not_of_a_run(name)
            inner = filter(_RESERVED.fullmatch, self._files_in(*_FOLDERS))
            for name in self.manifest.foreign([REPORT, PAGE, JOURNAL, *inner]):
                return f"its {not_ours(name)}" if is_known else _not_of_a_run(name)
        return None

    def clear(self) -> None:
        """Remove the files of the run and of its reduction, and leave all others."""
        self.clear_reduction()
        # The journal is last, since the files of an old run are recognised by it.
        self.manifest.remove([*self._files_in(*_FOLDERS), REPORT, PAGE, JOURNAL])

    def clear_reduction(self) -> None:
        """Remove the files that `relaywatch reduce` wrote, unless they have been edited."""
        self.manifest.remove([*REDUCED_FILES, REDUCED])

    def clear_data(self) -> None:
        """Remove the run's inputs, snapshots and weights."""
        self.manifest.remove(self._files_in(INPUTS, SNAPSHOTS, WEIGHTS))

    def discard(self) -> None:
        """Remove the run, and its folder too if that holds nothing else."""
        with suppress(OSError):
            self.clear()
            if [file.name for file in self.path.iterdir()] == [MANIFEST]:
                (self.path / MANIFEST).unlink()
                self.path.rmdir()

    def _files_in(self, *folders: str) -> list[str]:
        return [f"{name}/{file.name}" for name in folders for file in (self.path / name).glob("*")]

    def _recognise(self, name: str) -> bool:
        """Whether a file with no digest is ours: the journal, or part of a run with no manifest.

        Such a run's `repro.py` and `issue.md` are not, since an edit of them could not be seen.
        """
        if not holds_a_run(self.path) or name == JOURNAL:
            return holds_a_run(self.path)
        if JOURNAL in self.manifest.names():
            return False
        if name == REDUCED:
            return _as_object((self.path / name).read_bytes()).keys() == {"format", "files"}
        if name in (SETTINGS, _REFERENCE):  # each is written only for some culprits
            culprit = _as_object((self.path / REPORT).read_bytes()).get("culprit")
            return isinstance(culprit, dict) and (
                name == SETTINGS or culprit.get("pass") == "input"
            )
        if name.startswith((SNAPSHOTS, WEIGHTS)) and _RESERVED.fullmatch(name):
            return Path(name).name[:32].encode() in (self.path / JOURNAL).read_bytes()
        return name in (REPORT, PAGE) or bool(_RESERVED.fullmatch(name))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Catch an `OSError` in a `with` block, and keep it in `error`."""
        try:
            yield
        except OSError as error:
            self.error = self.error or error.strerror or str(error)

    def write(self, name: str, content: bytes | memoryview) -> bool:
        """Write a file whole or not at all, and return whether that worked."""
        with self.writing():
            self.manifest.write(name, content, will_grow=name == JOURNAL)
            return True
        return False

    def add_files(self, files: Mapping[str, bytes]) -> None:
        """Write the files of a run that was made elsewhere. Raises `UsageError` if it cannot."""
        for name in sorted(files.keys() - {MANIFEST}):
            if not self.write(name, files[name]):
                raise UsageError(f"Cannot write into {self.path}: {self.error}.")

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
    if (obstacle := RunFolder(out).obstacle()) is not None:
        remedy = "Move that away, or name" if out.is_dir() else "Name"
        raise UsageError(
            f"out={str(out)!r} cannot be used: {obstacle}. {remedy} a new or empty folder."
        )


def holds_a_run(path: Path) -> bool:
    """Whether the folder has a journal that RelayWatch wrote."""
    return bool(RunFolder(path).journal_header())


def _not_of_a_run(name: str) -> str:
    return f"its {name!r} is not part of a RelayWatch run"


def _as_object(text: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}
