"""What became of a tuning log in a watched compile."""

from __future__ import annotations

from dataclasses import dataclass

from relaywatch.results._enum import TextEnum


class Tuner(TextEnum):
    """The tuner that wrote a log."""

    META_SCHEDULE = "MetaSchedule"
    AUTOTVM = "AutoTVM"
    GRAPH_TUNER = "graph tuner"
    AUTO_SCHEDULER = "auto_scheduler"


class Use(TextEnum):
    """Whether a kernel got its schedule from the log."""

    TUNED = "tuned"
    FALLBACK = "fallback"
    MISAPPLIED = "misapplied"  # it got a record that was made for something else


@dataclass(frozen=True)
class RecordPlace:
    """A record's file and line. Both are None if its file is not known."""

    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return "a record in memory" if self.file is None else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class KernelUse:
    """What one kernel got from a log."""

    kernel: str
    use: Use
    workload: str
    module: int = 0
    record: RecordPlace | None = None  # the one that was applied
    nearest: RecordPlace | None = None  # for a fallback
    reason: str | None = None


@dataclass(frozen=True)
class LogUse:
    """What the kernels of a compile got from one log or database."""

    tuner: Tuner
    files: tuple[str, ...] = ()
    kernels: tuple[KernelUse, ...] = ()

    @property
    def matches_nothing(self) -> bool:
        """Whether no kernel got a record."""
        return all(kernel.use is Use.FALLBACK for kernel in self.kernels)

    @property
    def name(self) -> str:
        """The log as messages name it, such as "the AutoTVM log conv.log"."""
        noun = "database" if self.tuner is Tuner.META_SCHEDULE else "log"
        kind = f"the {self.tuner.replace(' ', '-')} {noun}"
        return f"{kind} {', '.join(self.files)}".rstrip()
