"""One run, wherever it happens: `relaywatch check` in a process of its own."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from relaywatch.runfolder.folder import INPUTS, SNAPSHOTS, WEIGHTS
from relaywatch.sweep.plan.check_arguments import ROOT
from relaywatch.sweep.plan.files import files_under, unpack

_MOST_LOG = 1 << 20


@dataclass(frozen=True)
class Task:
    number: int
    arguments: tuple[str, ...]
    directory: str  # the working directory
    out: str
    seconds: float
    memory: int | None = None
    files: Mapping[str, bytes] | None = None  # by path from the root, unless the disk is shared


@dataclass(frozen=True)
class Ending:
    code: int | None  # None if it did not end by itself
    log: str
    seconds: float = 0.0
    files: Mapping[str, bytes] = field(default_factory=dict)  # the run folder, from a worker


def failed(why: str, log: str = "", seconds: float = 0.0) -> Ending:
    return Ending(None, f"{log}\nerror: {why}\n", seconds)


def run_check(task: Task) -> Ending:
    try:
        if task.files is None:
            return _check(task, "", Path(task.out))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # Files keep their places among themselves, under a root of their own.
            root, out = Path(scratch, "root"), Path(scratch, "run")
            unpack(task.files, root)
            Path(f"{root}{task.directory}").mkdir(parents=True, exist_ok=True)
            ending = _check(task, str(root), out)
            files = {str(file.relative_to(out)): file.read_bytes() for file in files_under(out)}
            log = ending.log.replace(str(root), "").replace(str(out), task.out)
            return replace(ending, log=log, files=files)
    except OSError as error:
        return failed(f"The run could not be made: {error}.")


def _check(task: Task, root: str, out: Path) -> Ending:
    # Not `-m`, with which a file in the working directory could take a package's place.
    code = f"import sys; sys.path[:] = {sys.path!a}; from relaywatch.cli import main; main()"
    arguments = [argument.replace(ROOT, root) for argument in task.arguments]
    environment = {**os.environ, "PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"}
    environment.pop("FORCE_COLOR", None)
    if task.memory is not None:
        environment["RELAYWATCH_MEMORY"] = f"{max(1, task.memory // 10**6)}MB"
    started, status = time.monotonic(), None
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", code, "check", *arguments, f"--out={out}"],
            cwd=root + task.directory,
            env=environment,
            stdout=log,
            stderr=log,
        )
        try:
            status = process.wait(task.seconds)
        except subprocess.TimeoutExpired:
            _kill(process)
        log.seek(max(0, log.seek(0, os.SEEK_END) - _MOST_LOG))
        text, seconds = log.read().decode(errors="replace"), time.monotonic() - started
    if status is None:
        why = f"The run was stopped after {task.seconds:g} seconds. Raise --run-timeout."
        return failed(why, text, seconds)
    if status == 0:  # or each clean run would keep its own copies of the weights
        for name in (INPUTS, SNAPSHOTS, WEIGHTS):
            shutil.rmtree(out / name, ignore_errors=True)
    return Ending(status, text, seconds)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Its supervisor first, which would take the death of the others for a crash."""
    others = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for other in others:
        with suppress(psutil.Error):
            other.kill()
    process.wait()
