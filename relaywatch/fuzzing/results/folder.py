"""The folder of `relaywatch fuzz`: its results, what it has learnt, and a run for each bug."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.fuzzing.results.programs import Cause
from relaywatch.fuzzing.results.totals import Bug, Totals
from relaywatch.results.json import from_json, to_json
from relaywatch.runfolder.files import make_dated_folder
from relaywatch.runfolder.folder import RUNS, RunFolder
from relaywatch.runfolder.manifest import MANIFEST, Manifest, not_ours
from relaywatch.sweep.plan.files import packed
from relaywatch.sweep.results.folder import (
    FORMAT,
    INDEX,
    encoded,
    file_name,
    locked,
    read_saved,
    reading,
)

MARKER, RESULTS, STATE, BUGS = ".relaywatch-fuzz", "fuzz.json", "state.json", "bugs"
_REMEDY = f"Give a folder that `relaywatch fuzz` wrote, or its {RESULTS}."


@dataclass(frozen=True)
class Learnt:
    """What steers the choice of seeds. See `Steering`, which it is the saved form of."""

    tried: Mapping[str, int] = field(default_factory=dict)
    wasted: Mapping[str, int] = field(default_factory=dict)
    examples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class State:
    """What is needed to go on. `identity` names the passes, and `fingerprint` covers their code."""

    identity: tuple[str, ...]
    fingerprint: str
    batches: int = 0
    learnt: Learnt = field(default_factory=Learnt)


class FuzzFolder:
    """Reads and writes the folder. It replaces or removes only files that it wrote."""

    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, Manifest(path, lambda _: False)

    def saved(self) -> tuple[Totals, State] | None:
        """Return what an earlier run left here, if there was one."""
        if not (self.path / STATE).exists() or not (self.path / RESULTS).exists():
            return None
        with reading(self.path / STATE, _REMEDY):
            state = from_json(State, read_saved(self.path / STATE), "the state")
        return open_totals(self.path), state

    def save(self, results: str, page: str, state: State) -> None:
        """Write the text of the results and of their page, and the state."""
        saved = json.dumps({"format": FORMAT, **to_json(state)})
        self._manifest.remove([INDEX])  # which also keeps the manifest short
        for name, text in ((STATE, saved), (RESULTS, results), (INDEX, page)):
            self._manifest.write(name, encoded(text))

    def new_place(self, cause: Cause) -> str:
        """Return the name of a folder for a bug's run, which nothing has yet."""
        name = file_name("-".join(filter(None, (cause.pass_name, cause.op))).replace(", ", "-"))
        places = (f"{BUGS}/{name}" + f"-{number}" * (number > 1) for number in count(1))
        return next(place for place in places if not (self.path / place).exists())

    def write_run(self, place: str, files: Mapping[str, bytes]) -> None:
        """Add files to a bug's run folder."""
        (self.path / place).mkdir(parents=True, exist_ok=True)
        RunFolder(self.path / place).add_files(files)

    def read_run(self, place: str) -> dict[str, bytes]:
        """Return the files that RelayWatch wrote in a bug's run folder."""
        folder = RunFolder(self.path / place)
        own = folder.manifest.own(sorted(folder.manifest.names()))
        return packed((folder.path / name for name in own), folder.path)

    def discard_runs(self, bugs: tuple[Bug, ...]) -> None:
        """Remove the bugs' runs, but for any file that the user has added or edited."""
        for bug in bugs:
            if Path(bug.run_folder).parent == Path(BUGS):
                RunFolder(self.path / bug.run_folder).discard()

    def discard(self) -> None:
        """Remove the results, and the folder too if that holds nothing else."""
        self._manifest.remove([RESULTS, STATE, INDEX])
        with suppress(OSError):
            (self.path / BUGS).rmdir()
        if {file.name for file in self.path.iterdir()} == {MARKER, MANIFEST}:
            (self.path / MARKER).unlink()
            (self.path / MANIFEST).unlink()
            self.path.rmdir()


@contextmanager
def opened(out: Path | None) -> Iterator[FuzzFolder]:
    """Lock `out`, or else a new folder."""
    path = out or make_dated_folder(Path(RUNS), "fuzz-")
    if path.exists() and not path.is_dir():
        raise UsageError(f"--out {path} is a file. Name a folder for the results.")
    links = [name for name in (MARKER, BUGS) if (path / name).is_symlink()]
    others = [INDEX] if (path / INDEX).exists() and not (path / MARKER).exists() else []
    foreign = Manifest(path, lambda _: False).foreign([RESULTS, STATE, INDEX])
    for name in (*links, *foreign):
        raise UsageError(f"{not_ours(path / name)}. Move it away, or give another --out.")
    if others:
        raise UsageError(f"--out {path} holds another command's results. Name a new folder.")
    with locked(path / MARKER, "`relaywatch fuzz`"):
        yield FuzzFolder(path)


def open_totals(path: Path) -> Totals:
    """Read saved results, given their folder, their `fuzz.json`, or what `--json` printed."""
    file = path / RESULTS if path.is_dir() else path
    with reading(file, _REMEDY):
        saved = read_saved(file)
        if "programs" not in saved:
            raise ValueError("it is not from `relaywatch fuzz`")
        totals: Totals = from_json(Totals, saved, "the results")
    return totals
