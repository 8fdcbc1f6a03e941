"""RelayWatch names the Apache TVM pass that changed a model's results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from relaywatch.errors import DriftError, RelayWatchError, UnsupportedTVMError, UsageError
from relaywatch.results import (
    Changes,
    Coverage,
    Finding,
    FindingKind,
    FunctionCoverage,
    InputSource,
    OutputFigures,
    Report,
    SkipCode,
    Status,
    Step,
    StepDiff,
    StepKind,
    StepModules,
    StepTensors,
    Verdict,
    WarningCode,
    WrongRewrite,
    WrongStore,
    WrongTensor,
)

if TYPE_CHECKING:
    from relaywatch.debug.comparing import compare
    from relaywatch.runfolder.reader import open_run
    from relaywatch.watch.instrument import RelayWatch

__all__ = [
    "Changes",
    "Coverage",
    "DriftError",
    "Finding",
    "FindingKind",
    "FunctionCoverage",
    "InputSource",
    "OutputFigures",
    "RelayWatch",
    "RelayWatchError",
    "Report",
    "SkipCode",
    "Status",
    "Step",
    "StepDiff",
    "StepKind",
    "StepModules",
    "StepTensors",
    "UnsupportedTVMError",
    "UsageError",
    "Verdict",
    "WarningCode",
    "WrongRewrite",
    "WrongStore",
    "WrongTensor",
    "compare",
    "open_run",
]


def __getattr__(name: str) -> Any:
    """Import these on first use, so that opening a saved run does not import TVM."""
    if name == "RelayWatch":
        from relaywatch.watch.instrument import RelayWatch

        return RelayWatch
    if name == "compare":
        from relaywatch.debug.comparing import compare

        return compare
    if name == "open_run":
        from relaywatch.runfolder.reader import open_run

        return open_run
    raise AttributeError(f"module 'relaywatch' has no attribute {name!r}")
