"""RelayWatch names the Apache TVM pass that changed a model's results."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from relaywatch.errors import DriftError, RelayWatchError, UnsupportedTVMError, UsageError
from relaywatch.results import (
    Changes,
    Finding,
    OutputFigures,
    Report,
    Status,
    Step,
    StepDiff,
    Verdict,
    WrongTensor,
)
from relaywatch.results.display import Display, Writer

if TYPE_CHECKING:
    from relaywatch.record.folder import open_run
    from relaywatch.watch import RelayWatch

__all__ = [
    "Changes",
    "DriftError",
    "Finding",
    "OutputFigures",
    "RelayWatch",
    "RelayWatchError",
    "Report",
    "Status",
    "Step",
    "StepDiff",
    "UnsupportedTVMError",
    "UsageError",
    "Verdict",
    "WrongTensor",
    "open_run",
]
_LAZY = {"RelayWatch": "relaywatch.watch", "open_run": "relaywatch.record.folder"}
Display.writer = lambda: cast(Writer, import_module("relaywatch.report.display"))


def __getattr__(name: str) -> Any:
    """TVM is imported only once a watch is wanted: opening a saved run does not need it."""
    if name not in _LAZY:
        raise AttributeError(f"module 'relaywatch' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
