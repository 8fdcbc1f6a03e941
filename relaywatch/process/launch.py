"""Starts a fresh Python that finds the same packages as this one, and says how it ended.

A fork would inherit TVM's thread pool without its threads, and `multiprocessing` would import the
user's script again.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import psutil

import relaywatch

Process: TypeAlias = "subprocess.Popen[bytes]"
DEVNULL, PIPE = subprocess.DEVNULL, subprocess.PIPE
# For a process that imports TVM while others like it are running.
TVM_ENVIRONMENT = {
    "TOPHUB_LOCATION": "NONE",  # or Relay downloads tuning logs
    "TVM_BIND_THREADS": "0",  # or all such processes share the first core
    "OPENBLAS_NUM_THREADS": "1",
    "POCL_SIGFPE_HANDLER": "0",  # or PoCL has the process ignore a CPU kernel's division by zero
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or tvm-ffi, through PyTorch, spoils CUDA for forks
}


@dataclass(frozen=True)
class ExitStatus:
    """How a process ended. A negative `code` is a signal, as in `subprocess`."""

    code: int

    @property
    def signal_name(self) -> str | None:
        """Such as "SIGSEGV", or None if the process exited by itself."""
        if self.code >= 0:
            return None
        names = {int(number): number.name for number in signal.Signals}
        return names.get(-self.code, f"signal {-self.code}")

    @property
    def signal_text(self) -> str | None:
        """Such as "Segmentation fault", or None if the process exited by itself."""
        return (signal.strsignal(-self.code) or "") if self.code < 0 else None

    @property
    def was_killed(self) -> bool:
        """Whether it was stopped from outside, as happens when memory runs out."""
        return -self.code in (signal.SIGKILL, signal.SIGTERM)

    def __str__(self) -> str:
        if self.signal_name is None:
            return f"exit status {self.code}"
        return f"{self.signal_name} ({str(self.signal_text).lower()})"


def python_command(code: str, *flags: str) -> list[str]:
    """Return the command that runs `code`, with `sys` imported and this process's `sys.path`."""
    package_home = Path(relaywatch.__file__).resolve().parents[1]
    search_path = [str(Path(entry).resolve()) for entry in sys.path] + [str(package_home)]
    return [sys.executable, *flags, "-c", f"import sys; sys.path[:] = {search_path!a}\n{code}"]


def start_python(
    code: str, arguments: Sequence[str], environment: Mapping[str, str], **streams: Any
) -> Process:
    """Start `code` in a session of its own, so that Ctrl-C reaches only the user's process.

    `environment` is added to this process's, and `streams` go to `subprocess.Popen`.
    """
    command = [*python_command(code), *arguments]
    return subprocess.Popen(
        command, env={**os.environ, **environment}, start_new_session=True, **streams
    )


@dataclass(frozen=True)
class CommandResult:
    """What a command printed. `status` is None if it was killed at its deadline."""

    status: ExitStatus | None
    stdout: bytes
    stderr: bytes


def run_command(
    command: Sequence[str],
    seconds: float | None,
    *,
    stdin: bytes = b"",
    cwd: str | None = None,
    environment: Mapping[str, str] | None = None,
    merge_output: bool = False,
    most_bytes: int | None = None,
) -> CommandResult:
    """Run a program to its end, or kill it and all that it started after `seconds`.

    `environment` replaces this process's. With `merge_output`, standard error goes to `stdout`.
    Of each stream, the last `most_bytes` are kept. Raises `OSError` if it cannot be started.
    """
    with ExitStack() as stack:
        # Files, since reading a pipe would wait for every process that has inherited it.
        source, out, err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        source.write(stdin)
        source.seek(0)
        errors = out if merge_output else err
        process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=source, stdout=out, stderr=errors
        )
        status = None
        try:
            with suppress(subprocess.TimeoutExpired):
                status = ExitStatus(process.wait(seconds))
        finally:
            if process.returncode is None:
                _kill_with_descendants(process)
        return CommandResult(status, _tail(out, most_bytes), _tail(err, most_bytes))


def _tail(file: IO[bytes], most_bytes: int | None) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(0 if most_bytes is None else max(0, size - most_bytes))
    return file.read()


def _kill_with_descendants(process: Process) -> None:
    """Kills the parent first, or it would report its children's deaths as a crash."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()
