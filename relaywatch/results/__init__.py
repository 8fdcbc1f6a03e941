"""The frozen result types and their JSON form."""

from relaywatch.results.causes import FindingKind, SkipCode, StepKind, WarningCode
from relaywatch.results.changes import Changes, Fusion, LayoutChange, Transform
from relaywatch.results.coverage import Coverage, FunctionCoverage, InputSource
from relaywatch.results.diffs import DiffNode, ErrorMap, GraphDiff, State, StepDiff, TextDiff
from relaywatch.results.json import (
    FORMAT,
    diff_from_json,
    diff_to_json,
    report_from_json,
    report_to_json,
)
from relaywatch.results.places import WrongRewrite, WrongStore
from relaywatch.results.report import (
    Finding,
    OutputFigures,
    Report,
    Status,
    Step,
    Verdict,
    WrongTensor,
    chosen_step,
    kind_of_figures,
    position_of,
    required_step,
    with_warning,
)
from relaywatch.results.values import StepModules, StepTensors

__all__ = [
    "FORMAT",
    "Changes",
    "Coverage",
    "DiffNode",
    "ErrorMap",
    "Finding",
    "FindingKind",
    "FunctionCoverage",
    "Fusion",
    "GraphDiff",
    "InputSource",
    "LayoutChange",
    "OutputFigures",
    "Report",
    "SkipCode",
    "State",
    "Status",
    "Step",
    "StepDiff",
    "StepKind",
    "StepModules",
    "StepTensors",
    "TextDiff",
    "Transform",
    "Verdict",
    "WarningCode",
    "WrongRewrite",
    "WrongStore",
    "WrongTensor",
    "chosen_step",
    "diff_from_json",
    "diff_to_json",
    "kind_of_figures",
    "position_of",
    "report_from_json",
    "report_to_json",
    "required_step",
    "with_warning",
]
