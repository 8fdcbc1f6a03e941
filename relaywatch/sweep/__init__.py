"""Checks many models at many settings. The entry point is `run_sweep`.

Importing any module of this package runs this file, on a Dask worker too, so it imports little.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from relaywatch.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from relaywatch.sweep.request import SweepRequest
    from relaywatch.sweep.results.runs import Sweep

__all__ = ["run_sweep"]


def run_sweep(request: SweepRequest) -> tuple[Sweep, Path]:
    """Run a sweep, and return its results and folder. If interrupted, some runs are pending."""
    from relaywatch.sweep.run.lifecycle import sweep_into_folder

    try:
        return sweep_into_folder(request)
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or 'the disk'}: {error.strerror}. Finished runs are "
            "kept, so mend that and run the same command again."
        ) from error
