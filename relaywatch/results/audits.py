"""What `relaywatch tuning` found."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from relaywatch.results._enum import TextEnum
from relaywatch.results.report import OutputFigures

_LEAST_DIFFERENCE = 0.05  # two builds of one kernel differ by this much, through alignment alone


class RecordStatus(TextEnum):
    """Whether a record's schedule computes the right result."""

    RIGHT = "right"
    WRONG = "wrong"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class BadLine:
    """A line of a log that could not be read."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


@dataclass(frozen=True)
class RecordCheck:
    """The ruling on one record, and where that record is."""

    status: RecordStatus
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
    """The rulings on the records of one log."""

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
    unreadable_lines: int = 0  # all of them, whereas `bad_lines` lists only the first

    def those(self, status: RecordStatus) -> list[RecordCheck]:
        """Return the records that got this ruling."""
        return [record for record in self.records if record.status is status]

    @property
    def unchecked(self) -> int:
        """The number of records without a ruling. An unreadable line counts as one."""
        return len(self.those(RecordStatus.UNCHECKED)) + self.unreadable_lines

    @property
    def verdict(self) -> str:
        """`drift` if a record is wrong, `clean` if all are right, and else `inconclusive`."""
        if self.those(RecordStatus.WRONG):
            return "drift"
        return "clean" if self.records and not self.unchecked else "inconclusive"

    @property
    def exit_code(self) -> int:
        """The exit code for the verdict."""
        return {"clean": 0, "drift": 1, "inconclusive": 3}[self.verdict]


@dataclass(frozen=True)
class Timing:
    """Seconds per call: the median, and the quartiles."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(samples: list[float]) -> Timing:
        """Return the quartiles of measured times."""
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return Timing(median, low, high)

    def is_clearly_below(self, other: Timing) -> bool:
        """Whether it is faster than `other` by more than noise."""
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
        """The seconds of all its calls, or None if it was not measured."""
        if not self.calls:
            return 0.0
        return None if self.measured is None else self.calls * self.measured.median


@dataclass(frozen=True)
class Pair:
    """One workload, under the log and under what the log is compared with."""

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
class SpeedComparison:
    """The speed of a log's schedules, against another log's or the untuned ones."""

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
        """The workloads that were timed on both sides."""
        return [pair for pair in self.workloads if pair.difference is not None]

    @property
    def exit_code(self) -> int:
        """0 if every line was used and every workload was timed, and else 3."""
        is_whole = len(self.measured) == len(self.workloads) and not self.bad_lines
        return 0 if self.workloads and is_whole else 3
