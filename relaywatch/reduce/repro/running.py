"""Runs a candidate for `repro.py`: quickly in the replay server, or as a user would."""

from __future__ import annotations

import io
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relaywatch.process.child import TaskEnd, TaskFailed
from relaywatch.process.launch import TVM_ENVIRONMENT, run_command
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.server import ReplayServer
from relaywatch.reduce.repro.script import FAILED, ReproScript, ScriptText, write
from relaywatch.runfolder.folder import SCRIPT, SCRIPT_DATA

_FRESH_SECONDS = 600


@dataclass(frozen=True)
class Reproducer:
    """The files of a script, and what happened when it was run in a fresh process."""

    files: dict[str, bytes]
    output: str = ""  # what it printed about the failure
    problem: str | None = None  # why it does not reproduce the failure
    has_control: bool = False  # it was seen to exit 0 without the pass


@dataclass(frozen=True)
class ScriptRunner:
    """Runs scripts. A flaky failure gets several `attempts`."""

    server: ReplayServer
    search_path: Sequence[str]  # the folders from which scripts import the user's passes
    attempts: int

    def fails(self, script: ReproScript) -> bool:
        """Whether the script reports the failure, in any attempt."""
        return any(self.run(script)[0] is False for _ in range(self.attempts))

    def run(self, script: ReproScript) -> tuple[bool | None, set[str]]:
        """Return whether the script succeeds (None if it breaks), and the passes that it ran."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                path = str(_placed(files_of(write(script)), folder))
                return self.server.call(tasks.try_script, path, self.search_path)
            except TaskFailed as failure:
                died_in_main = failure.end is TaskEnd.DIED and tasks.ENTERED_MAIN in failure.notes
                return False if script.may_die and died_in_main else None, set(failure.notes)

    def confirm(self, script: ReproScript) -> Reproducer:
        """Do as the function `confirm`, with the user's passes importable."""
        return confirm(write(script), self.search_path, self.attempts)


def confirm(written: ScriptText, search_path: Sequence[str] = (), attempts: int = 1) -> Reproducer:
    """Run a script in a fresh process, where it must print its failure and exit 1."""
    files = files_of(written)
    paths = filter(None, [os.environ.get("PYTHONPATH"), *search_path])
    absolute = [str(Path(p).absolute()) for each in paths for p in each.split(os.pathsep)]
    environment = {**os.environ, **TVM_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(absolute)}
    problem = None
    for _ in range(attempts):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, _placed(files, folder).name]
            done = run_command(command, _FRESH_SECONDS, cwd=folder, environment=environment)
        if done.status is None:
            return Reproducer(files, problem=f"it did not end within {_FRESH_SECONDS} s")
        code, output = done.status.code, done.stdout.decode(errors="replace")
        if code == 1 and FAILED in output:  # an uncaught exception exits 1 too
            return Reproducer(files, output[output.index(FAILED) :])
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        problem = f"in a fresh process it exits {code}"
        problem += f" ({last})" if code and last else ""
    return Reproducer(files, problem=problem)


def files_of(written: ScriptText) -> dict[str, bytes]:
    """Return `repro.py` by name, and the archive of its large arrays if it has any."""
    files = {SCRIPT: written.text.encode(errors="backslashreplace")}
    if written.arrays:
        archive = io.BytesIO()
        np.savez_compressed(archive, **written.arrays)  # type: ignore[arg-type]
        files[SCRIPT_DATA] = archive.getvalue()
    return files


def _placed(files: dict[str, bytes], folder: str) -> Path:
    for name, content in files.items():
        (Path(folder) / name).write_bytes(content)
    return Path(folder) / SCRIPT
