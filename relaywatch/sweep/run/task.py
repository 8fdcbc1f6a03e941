"""Runs one `relaywatch check` in a process of its own, here or on a Dask worker."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from relaywatch.process.launch import python_command, run_command
from relaywatch.runfolder.folder import RunFolder
from relaywatch.sweep.plan.check_arguments import ROOT
from relaywatch.sweep.plan.files import files_under, packed, unpack
from relaywatch.sweep.run.check_error import CheckError, ErrorCode, load_error

# A module-level function that runs the command in `sys.argv`. Its argument is the file for
# `save_error`. The command line supplies it, since that is a layer above this package.
CheckMain = Callable[[str], None]
_MOST_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class CheckTask:
    """All that another process or machine needs for one run."""

    number: int  # its position among the sweep's runs
    main: CheckMain
    arguments: tuple[str, ...]
    directory: str  # the working directory
    out: str
    seconds: float
    memory: int | None = None
    files: Mapping[str, bytes] | None = None  # by path from the root, unless the disk is shared


@dataclass(frozen=True)
class CheckResult:
    """How a check's process ended, and what it printed."""

    code: int | None  # the exit code, or None if it did not end by itself
    log: str
    seconds: float = 0.0
    files: Mapping[str, bytes] = field(default_factory=dict)  # the run folder, from a worker
    error: CheckError | None = None


def failed(why: str, log: str = "", seconds: float = 0.0) -> CheckResult:
    """Return the result of a check that could not be started or did not end by itself."""
    error = CheckError(ErrorCode.NOT_COMPLETED, why)
    return CheckResult(None, f"{log}\nerror: {why}\n", seconds, error=error)


def run_check(task: CheckTask) -> CheckResult:
    """Run the check. If the task brings its files, the result brings the run folder back."""
    try:
        if task.files is None:
            return _check(task, "", Path(task.out))
        return _check_in_scratch(task, task.files)
    except OSError as error:
        return failed(f"The run could not be made: {error}.")


def _check_in_scratch(task: CheckTask, sent: Mapping[str, bytes]) -> CheckResult:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Each file keeps its whole path below `root`, so relative paths between files still work.
        root, out = Path(scratch, "root"), Path(scratch, "run")
        unpack(sent, root)
        Path(f"{root}{task.directory}").mkdir(parents=True, exist_ok=True)
        result = _check(task, str(root), out)
        files = packed(files_under(out), out)

    def with_users_paths(text: str) -> str:
        return text.replace(str(root), "").replace(str(out), task.out)

    error = result.error and replace(result.error, message=with_users_paths(result.error.message))
    return replace(result, log=with_users_paths(result.log), files=files, error=error)


def _check(task: CheckTask, root: str, out: Path) -> CheckResult:
    arguments = [argument.replace(ROOT, root) for argument in task.arguments]
    started = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        error_file = Path(scratch, "error.json")
        # Not `-m`, with which a file in the working directory could take a package's place.
        module, name = task.main.__module__, task.main.__name__
        code = f"from {module} import {name}; {name}({str(error_file)!a})"
        done = run_command(
            [*python_command(code, "-u"), "check", *arguments, f"--out={out}"],
            task.seconds,
            cwd=root + task.directory,
            environment=_environment(task.memory),
            merge_output=True,
            most_bytes=_MOST_LOG_BYTES,
        )
        error = load_error(error_file)
    log, seconds = done.stdout.decode(errors="replace"), time.monotonic() - started
    if done.status is None:
        why = f"The run was stopped after {task.seconds:g} seconds. Raise --run-timeout."
        return failed(why, log, seconds)
    if done.status.code == 0:  # or each clean run would keep its own copies of the weights
        with suppress(OSError):
            RunFolder(out).clear_data()
    return CheckResult(done.status.code, log, seconds, error=error)


def _environment(memory: int | None) -> dict[str, str]:
    environment = {**os.environ, "PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"}
    environment.pop("FORCE_COLOR", None)
    if memory is not None:
        environment["RELAYWATCH_MEMORY"] = f"{max(1, memory // 10**6)}MB"
    return environment
