"""Tasks for `run_tasks`, where another process can import them."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from relaywatch import UsageError


def square(number):
    if number < 0:
        raise UsageError(f"{number} is negative.")
    return number * number


def die(task):
    """In its first `times` attempts, which it counts in a file."""
    file, times = task
    with Path(file).open("a") as attempts:
        attempts.write("x")
    if len(Path(file).read_text()) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def span(_):
    start = time.monotonic()
    time.sleep(0.3)
    return start, time.monotonic()


def linger(file):
    """Starts a process and writes down its id. Without a file, waits for nothing."""
    if file is not None:
        sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        Path(f"{file}.new").write_text(str(sleeper.pid))
        Path(f"{file}.new").rename(file)
        sleeper.wait()
