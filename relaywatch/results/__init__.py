"""The frozen result types and their JSON form."""

from relaywatch.results.serial import FORMAT, report_from_json, report_to_json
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
    "Finding",
    "OutputFigures",
    "Report",
    "Status",
    "Step",
    "Verdict",
    "WrongTensor",
    "report_from_json",
    "report_to_json",
]
