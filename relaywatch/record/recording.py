"""What was seen of a compile, before any of it is executed."""

from __future__ import annotations

from dataclasses import dataclass, field

from relaywatch.data.device import TargetText
from relaywatch.data.recipe import Recipe
from relaywatch.data.snapshot import Snapshot


@dataclass(frozen=True)
class RecordedStep:
    """`snapshot` is None if the step changed nothing."""

    pass_name: str
    parents: tuple[str, ...] = ()
    seconds: float = 0.0
    snapshot: Snapshot | None = None
    is_interim: bool = False  # a pass's own edit, before it handed the module to inner passes
    recipe: Recipe | None = None


@dataclass(frozen=True)
class Interruption:
    """A pass that never returned."""

    pass_name: str
    parents: tuple[str, ...]
    reason: str
    kernel: str | None = None
    recipe: Recipe | None = None


@dataclass
class RecordedModule:
    """One of the user's modules. With a `problem`, its record stops early or never starts."""

    original: Snapshot | None
    steps: list[RecordedStep | Interruption] = field(default_factory=list)
    problem: str | None = None
    target: TargetText | None = None


@dataclass
class Recording:
    modules: list[RecordedModule] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why passes may have gone unrecorded
    stray_error: str | None = None  # what ended the block, if it was not a pass
