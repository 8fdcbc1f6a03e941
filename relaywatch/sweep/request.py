"""What the user asks of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from relaywatch.sweep.plan.axes import Setting
from relaywatch.sweep.plan.check_arguments import CommonArguments
from relaywatch.sweep.run.task import CheckMain


@dataclass(frozen=True)
class Resources:
    """Where the runs happen, and what each may use."""

    scheduler: str | None = None  # a Dask scheduler's address, or None for this machine
    jobs: int | None = None  # the most runs at a time
    memory: int | None = None  # bytes, for each run
    seconds: float = 3600  # for each run


@dataclass(frozen=True)
class SweepRequest:
    """The models to check, the settings to check each at, and where the results go."""

    models: Sequence[Path]  # files, and folders to search
    settings: Sequence[Setting]
    common: CommonArguments
    check_main: CheckMain
    resources: Resources
    out: Path | None
    junit: Path | None
    baseline: Path | None
    is_fresh: bool  # whether to redo the runs that finished earlier
