"""RelayWatch names the Apache TVM pass that changed a model's results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from relaywatch.errors import DriftError, RelayWatchError, UnsupportedTVMError, UsageError
from relaywatch.results import Finding, OutputFigures, Report, Status, Step, Verdict, WrongTensor

if TYPE_CHECKING:
    from relaywatch.record.folder import open_run
    from relaywatch.watch import RelayWatch

__all__ = [
    "DriftError",
    "Finding",
    "OutputFigures",
    "RelayWatch",
    "RelayWatchError",
    "Report",
    "Status",
    "Step",
    "UnsupportedTVMError",
    "UsageError",
    "Verdict",
    "WrongTensor",
    "open_run",
]
_LAZY = {"RelayWatch": "relaywatch.watch", "open_run": "relaywatch.record.folder"}


def __getattr__(name: str) -> Any:
    """TVM is imported only once a watch is wanted: opening a saved run does not need it."""
    if name not in _LAZY:
        raise AttributeError(f"module 'relaywatch' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)
