"""The main function of the process in which a sweep makes one run."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from relaywatch.cli import run_app
from relaywatch.sweep.run.check_error import save_error


def check_for_sweep(error_file: str) -> None:
    """Run the command in `sys.argv` as usual, and save its error, if any, for the sweep to read."""
    run_app(on_error=partial(save_error, Path(error_file)))
