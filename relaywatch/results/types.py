"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path


class _Word(str, Enum):
    """Equal to its text and printed as it, so that `report.verdict == "drift"` reads well."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Status(_Word):
    """In rising order of concern."""

    UNCHANGED = "unchanged"
    EXACT = "exact"
    ROUNDING = "rounding"
    LOSSY = "lossy"
    SKIPPED = "skipped"
    DRIFT = "drift"
    CRASH = "crash"

    @property
    def concern(self) -> int:
        return list(Status).index(self)

    @property
    def is_wrong(self) -> bool:
        return self in (Status.DRIFT, Status.CRASH)


class Verdict(_Word):
    CLEAN = "clean"
    DRIFT = "drift"
    CRASH = "crash"
    INCONCLUSIVE = "inconclusive"

    @property
    def exit_code(self) -> int:
        return {Verdict.CLEAN: 0, Verdict.INCONCLUSIVE: 3}.get(self, 1)


@dataclass(frozen=True)
class OutputFigures:
    """How far one tensor is from what it should be. Errors cover the elements finite in both."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    status: Status
    wrong_elements: int = 0
    elements: int = 0
    max_abs_error: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    rounding_l2: float | None = None  # what rounding alone gives, where that was measured
    where: str | None = None
    note: str | None = None

    @property
    def wrong_share(self) -> float:
        return self.wrong_elements / self.elements if self.elements else 0.0


@dataclass(frozen=True)
class Step:
    """One pass applied to one of the user's modules, or `input`, `schedule` or `codegen`."""

    index: int
    pass_name: str
    status: Status
    reason: str | None = None
    module: int = 0
    parents: tuple[str, ...] = ()
    seconds: float = 0.0
    kernels: tuple[str, ...] = ()  # those that a loop-level step changed
    outputs: tuple[OutputFigures, ...] = ()  # against the step before, where they differ
    error: float | None = None  # the largest relative L2 of an output, against the step before
    total_error: float | None = None  # the same, against the original


@dataclass(frozen=True)
class WrongTensor:
    """Where the values first go wrong."""

    name: str
    expression: str
    figures: OutputFigures
    cause: str | None = None


@dataclass(frozen=True)
class Finding:
    """A step that is `drift` or `crash`."""

    pass_name: str
    step: int
    status: Status
    reason: str | None = None
    op: str | None = None
    kernel: str | None = None
    kernel_created_by: str | None = None
    tensor: WrongTensor | None = None
    reaches_outputs: bool | None = None
    suspects: tuple[int, ...] = ()  # the skipped steps just before this one, and this one


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    steps: tuple[Step, ...] = ()
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None  # why the verdict is inconclusive
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None

    @property
    def culprit(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code
