"""What `relaywatch tuning` found."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from relaywatch.results._enum import TextEnum
from relaywatch.results.report import OutputFigures

_LEAST_DIFFERENCE = 0.05  # two builds of one kernel differ by this much, through alignment alone


class Ruling(TextEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class BadLine:
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


@dataclass(frozen=True)
class RecordCheck:
    status: Ruling
    reason: str | None = None
    instruction: str | None = None  # the first of its trace that makes the kernel wrong
    pass_name: str | None = None  # `schedule`, a lowering pass or `codegen`
    figures: OutputFigures | None = None
    file: str = ""
    line: int = 0
    workload: str = ""
    target: str = ""
    recorded_seconds: float | None = None
    is_best: bool = False


@dataclass(frozen=True)
class Audit:
    log: str
    tuners: tuple[str, ...]
    total_records: int
    failed_measurements: int
    workloads: int
    records: tuple[RecordCheck, ...]
    bad_lines: tuple[BadLine, ...] = ()
    warnings: tuple[str, ...] = ()
    clean_log: str | None = None
    removed_records: int = 0

    def those(self, status: Ruling) -> list[RecordCheck]:
        return [record for record in self.records if record.status is status]

    @property
    def verdict(self) -> str:
        if self.those(Ruling.WRONG):
            return "drift"
        return "clean" if self.records and not self.those(Ruling.UNCHECKED) else "inconclusive"

    @property
    def exit_code(self) -> int:
        return {"clean": 0, "drift": 1, "inconclusive": 3}[self.verdict]


@dataclass(frozen=True)
class Timing:
    """Seconds per call: the median, and the quartiles."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(samples: list[float]) -> Timing:
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return Timing(median, low, high)

    def is_clearly_below(self, other: Timing) -> bool:
        return self.high < other.low and self.median < other.median * (1 - _LEAST_DIFFERENCE)


@dataclass(frozen=True)
class Side:
    """One workload under one log. Without a `line`, it gets the untuned default."""

    line: int | None = None
    recorded_seconds: float | None = None
    measured: Timing | None = None
    calls: int = 1
    problem: str | None = None

    @property
    def total(self) -> float | None:
        if not self.calls:
            return 0.0
        return None if self.measured is None else self.calls * self.measured.median


@dataclass(frozen=True)
class Pair:
    workload: str
    log: Side
    against: Side
    is_same_schedule: bool = False

    @property
    def difference(self) -> float | None:
        """The seconds that the log costs over the other, in all its calls."""
        first, second = self.log.total, self.against.total
        return None if first is None or second is None else first - second


@dataclass(frozen=True)
class Comparison:
    log: str
    against: str | None  # None for the untuned default
    workloads: tuple[Pair, ...]
    model: str | None = None
    model_log: Timing | None = None  # the whole model, end to end
    model_against: Timing | None = None
    bad_lines: tuple[BadLine, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def measured(self) -> list[Pair]:
        return [pair for pair in self.workloads if pair.difference is not None]

    @property
    def exit_code(self) -> int:
        return 0 if self.workloads and len(self.measured) == len(self.workloads) else 3
