"""What was seen of a compile, before any of it is executed. `record/` makes it for `check/`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from relaywatch.data.calls import RecordedCalls
from relaywatch.data.device import TargetText
from relaywatch.data.recipe import Recipe
from relaywatch.data.snapshot import Snapshot
from relaywatch.results import FindingKind, SkipCode, StepKind

# The names of the steps that are not passes.
INPUT, SCHEDULE, CODEGEN = StepKind.INPUT.value, StepKind.SCHEDULE.value, StepKind.CODEGEN.value


@dataclass(frozen=True)
class Skip:
    """Why something was not checked: a code for programs, and a sentence for people."""

    code: SkipCode
    reason: str


@dataclass(frozen=True)
class RecordedStep:
    """A step that returned. `snapshot` is the module after it, or None if it changed nothing."""

    pass_name: str
    parents: tuple[str, ...] = ()
    seconds: float = 0.0
    snapshot: Snapshot | None = None
    is_interim: bool = False  # a pass's own edit, before it handed the module to inner passes
    recipe: Recipe | None = None
    kind: StepKind = StepKind.PASS


@dataclass(frozen=True)
class Interruption:
    """A step that never returned, because it raised or the process died."""

    pass_name: str
    parents: tuple[str, ...]
    reason: str
    kernel: str | None = None
    recipe: Recipe | None = None
    kind: StepKind = StepKind.PASS
    cause: FindingKind = FindingKind.RAISED
    error_text: str | None = None  # the exception, if it is known


# The step that is running: its module's number, and what to report if the process dies now.
OpenStep: TypeAlias = tuple[int, Interruption]


@dataclass
class RecordedModule:
    """One of the user's modules, and the steps that were applied to it."""

    original: Snapshot | None
    steps: list[RecordedStep | Interruption] = field(default_factory=list)
    problem: str | None = None  # why its record stops early, or never starts
    target: TargetText | None = None


@dataclass
class Recording:
    """All the modules that were compiled in one watched block."""

    modules: list[RecordedModule] = field(default_factory=list)
    recorder_error: str | None = None  # why recording stopped before the block ended
    stray_error: str | None = None  # an error that may have cut a compile short, in no pass
    script_error: str | None = None  # what ended the script or test, outside any compile
    calls: RecordedCalls = field(default_factory=RecordedCalls)  # on what was built
