"""The sweep's folder. Each run is stored as it ends, so that an interruption loses no other."""

from __future__ import annotations

import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import xxhash

from relaywatch.errors import UsageError
from relaywatch.results.json import from_json, to_json
from relaywatch.runfolder.files import make_dated_folder
from relaywatch.runfolder.folder import RUNS, RunFolder
from relaywatch.runfolder.manifest import MANIFEST, Manifest, not_ours
from relaywatch.sweep.results.runs import RunVerdict, Sweep, SweepRun

FORMAT = 1
MARKER, RESULTS, INDEX = ".relaywatch-sweep", "sweep.json", "index.html"
LOG, _RESULT = "log.txt", "result.json"
LOG_START = "$ relaywatch check "


class SweepFolder:
    """Stores and finds the results of single runs in a sweep's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # A sweep with no manifest is from an earlier release, or has lost its hidden files.
        is_unlisted = not (path / MANIFEST).exists() and (_is_marked(path) or _has_results(path))
        self.manifest = Manifest(path, lambda _: is_unlisted)

    @staticmethod
    def place_of(run: SweepRun) -> str:
        """Return the path of a run's own folder, relative to the sweep's."""
        values = {name: value for name, value in vars(run.setting).items() if value is not None}
        setting = "_".join(f"{name.removeprefix('opt_')}-{value}" for name, value in values.items())
        return f"runs/{file_name(run.model)}/{file_name(setting)}"

    def finished(self, run: SweepRun, fingerprint: str) -> SweepRun | None:
        """Return the run's stored result, if it was made with the same `fingerprint`.

        A stored error is not returned, since its cause may have been outside the sweep.
        """
        with suppress(OSError, ValueError, RecursionError):
            saved = read_saved(self.path / self.place_of(run) / _RESULT)
            found: SweepRun = from_json(SweepRun, saved.get("run"), "run")
            is_same = (found.model, found.setting) == (run.model, run.setting)
            is_whole = found.link is not None and (self.path / found.link).exists()
            if saved.get("fingerprint") == fingerprint and is_same and is_whole:
                return None if found.verdict is RunVerdict.ERROR else found
        return None

    def obstacle(self, run: SweepRun) -> str | None:
        """Return why the run cannot be made without harm to the user's files, or None."""
        folder = self.path / self.place_of(run)
        problem = RunFolder(folder).obstacle()
        for name in self._own_files(run).foreign([LOG, _RESULT]):
            problem = f"its {not_ours(name)}"
        return problem and f"{folder} cannot be used: {problem}. Move that away."

    def forget(self, run: SweepRun) -> None:
        """Remove the run's stored result, and leave its other files."""
        self._own_files(run).remove([_RESULT])

    def clear(self, run: SweepRun) -> Path:
        """Create the run's folder, or remove what RelayWatch wrote in it, and return it."""
        folder = self.path / self.place_of(run)
        folder.mkdir(parents=True, exist_ok=True)
        RunFolder(folder).clear()
        self._own_files(run).remove([LOG, _RESULT])
        return folder

    def add_files(self, run: SweepRun, log: str, files: Mapping[str, bytes]) -> None:
        """Write the run's log, and the run folder that another machine has sent back."""
        RunFolder(self.path / self.place_of(run)).add_files(files)
        self._own_files(run).write(LOG, encoded(LOG_START + log))

    def keep(self, run: SweepRun, fingerprint: str) -> None:
        """Store the run's result, with the fingerprint of all that it depends on."""
        saved = {"format": FORMAT, "fingerprint": fingerprint, "run": to_json(run)}
        self._own_files(run).write(_RESULT, encoded(json.dumps(saved, indent=1)))

    def _own_files(self, run: SweepRun) -> Manifest:
        """The manifest of a run's folder, for the two files that the sweep adds to it."""
        folder = self.path / self.place_of(run)

        def recognise(name: str) -> bool:
            if name == LOG:
                return (folder / LOG).read_bytes().startswith(LOG_START.encode())
            with suppress(ValueError, RecursionError):
                return "fingerprint" in read_saved(folder / name)
            return False

        return Manifest(folder, recognise)


@contextmanager
def opened(out: Path | None, plan: str) -> Iterator[SweepFolder]:
    """Lock a folder for a sweep: `out`, or else an unfinished one of this `plan`, or a new one."""
    path = out or _unfinished(plan) or make_dated_folder(Path(RUNS), "sweep-")
    if path.exists() and not path.is_dir():
        raise UsageError(f"--out {path} is a file. Name a folder for the sweep.")
    clashes = [name for name in (RESULTS, INDEX, "runs") if (path / name).exists()]
    if clashes and not _is_marked(path) and not _has_results(path):
        raise UsageError(
            f"--out {path} already has a {clashes[0]!r} that is not part of a sweep. "
            "Name a new or empty folder."
        )
    folder = SweepFolder(path)
    links = [MARKER] if (path / MARKER).is_symlink() else []
    for name in (*links, *folder.manifest.foreign([RESULTS, INDEX])):
        raise UsageError(f"{not_ours(path / name)}. Move it away, or give another --out.")
    with locked(path / MARKER, "sweep") as marker:
        marker.truncate(0)
        print(json.dumps({"format": FORMAT, "plan": plan}), file=marker, flush=True)
        folder.manifest.remove([RESULTS, INDEX])  # or a killed sweep would show the last one's
        yield SweepFolder(path)


@contextmanager
def locked(marker: Path, command: str) -> Iterator[TextIO]:
    """Open the file that marks a command's folder, unless another process has it open."""
    marker.parent.mkdir(parents=True, exist_ok=True)
    with marker.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"Another {command} is writing to {marker.parent}. Wait for it, or give another "
                "--out."
            ) from None
        except OSError:
            pass  # a file system without locks
        yield file


def _is_marked(path: Path) -> bool:
    return (path / MARKER).exists()


def _has_results(path: Path) -> bool:
    """Whether it holds a readable sweep. CI artefacts often lack hidden files, such as `MARKER`."""
    with suppress(UsageError):
        return bool(open_sweep(path))
    return False


def _unfinished(plan: str) -> Path | None:
    for marker in sorted(Path(RUNS).glob(f"sweep-*/{MARKER}"), reverse=True):
        with suppress(OSError, ValueError):
            if read_saved(marker).get("plan") == plan:
                with suppress(UsageError):
                    runs = open_sweep(marker.parent).runs
                    if all(run.verdict is not RunVerdict.PENDING for run in runs):
                        return None
                return marker.parent
    return None


def file_name(text: str) -> str:
    """Return a short and plain name for a file, which differs for each text."""
    plain = re.sub(r"[^A-Za-z0-9._-]+|^\.", "-", text)
    if plain == text and len(plain) <= 80:
        return plain
    return f"{plain[-70:].strip('.-')}-{xxhash.xxh3_64_hexdigest(ascii(text).encode())[:8]}"


def encoded(text: str) -> bytes:
    """Return text as UTF-8, escaping what cannot be encoded."""
    return text.encode(errors="backslashreplace")


def open_sweep(path: Path) -> Sweep:
    """Read a saved sweep, given its folder, its `sweep.json`, or what `--json` printed."""
    file = path / RESULTS if os.path.isdir(path) else path  # noqa: PTH112 (it never raises)
    remedy = f"Give the folder of a sweep that has ended, or its {RESULTS}."
    with reading(f"the sweep {file}", remedy):
        sweep: Sweep = from_json(Sweep, read_saved(file), "the sweep")
    return sweep


@contextmanager
def reading(what: str | Path, remedy: str) -> Iterator[None]:
    """Raise `UsageError` in place of any error from reading saved results."""
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot read {what}: {why}. {remedy}") from error


def require_apart(baseline: Path, out: Path | None, results: str) -> None:
    """Raise `UsageError` if the baseline is `out`, or the file `results` in it."""
    if out and baseline.resolve() in (out.resolve(), out.resolve() / results):
        raise UsageError(
            f"--out would overwrite the baseline {baseline}. Give another --out, or copy its "
            f"{results} and give the copy as --baseline."
        )


def read_saved(file: Path) -> dict[str, Any]:
    """Return a saved JSON object. Raises `ValueError` unless this release knows its format."""
    saved = json.loads(file.read_bytes())
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise ValueError('it has no "format" number')
    if saved["format"] > FORMAT:
        raise ValueError(f"it has format {saved['format']}, which needs a newer RelayWatch")
    return saved
