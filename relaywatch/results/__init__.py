"""The frozen result types and their JSON form."""

from relaywatch.results.changes import Changes, Fusion, LayoutChange, Transform
from relaywatch.results.diffs import DiffNode, ErrorMap, GraphDiff, State, StepDiff, TextDiff
from relaywatch.results.serial import (
    FORMAT,
    diff_from_json,
    diff_to_json,
    report_from_json,
    report_to_json,
)
from relaywatch.results.types import (
    Finding,
    OutputFigures,
    Report,
    Status,
    Step,
    Verdict,
    WrongTensor,
)

__all__ = [
    "FORMAT",
    "Changes",
    "DiffNode",
    "ErrorMap",
    "Finding",
    "Fusion",
    "GraphDiff",
    "LayoutChange",
    "OutputFigures",
    "Report",
    "State",
    "Status",
    "Step",
    "StepDiff",
    "TextDiff",
    "Transform",
    "Verdict",
    "WrongTensor",
    "diff_from_json",
    "diff_to_json",
    "report_from_json",
    "report_to_json",
]
