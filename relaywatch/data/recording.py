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
    instruction: str | None = None  # for a schedule primitive: the call, with its file and line
    relaid_parameter: str | None = None  # one whose layout a primitive changes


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
    traceback: str | None = None


# The step that is running: its module's number, and what to report if the process dies now.
OpenStep: TypeAlias = tuple[int, Interruption]


@dataclass
class RecordedModule:
    """One of the user's modules, and the steps that were applied to it."""

    original: Snapshot | None
    steps: list[RecordedStep | Interruption] = field(default_factory=list)
    problem: str | None = None  # why its record stops early, or never starts
    target: TargetText | None = None
    place: str | None = None  # the file and line of the user's code that first changed it

    def snapshot_before(self, position: int) -> Snapshot:
        """Return the module as `steps[position]` received it. The original must be known."""
        steps = reversed(self.steps[: max(position, 0)])
        changed = (step.snapshot for step in steps if isinstance(step, RecordedStep))
        found = next(filter(None, changed), self.original)
        assert found is not None
        return found

    @property
    def is_only_scheduled(self) -> bool:
        """Whether it has only schedule primitives as steps, and was never given to a pass."""
        return bool(self.steps) and all(getattr(s, "instruction", None) for s in self.steps)


@dataclass
class Recording:
    """All the modules that were compiled in one watched block."""

    modules: list[RecordedModule] = field(default_factory=list)
    recorder_error: str | None = None  # why recording stopped before the block ended
    stray_error: str | None = None  # an error that may have cut a compile short, in no pass
    script_error: str | None = None  # what ended the script or test, outside any compile
    calls: RecordedCalls = field(default_factory=RecordedCalls)  # on what was built
    candidates: int = 0  # schedules that were taken for a tuner's, and not recorded
