"""The result types that summarise what a step did. They are saved in `report.json`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LayoutChange:
    """All the results of one kind of operator that went from one layout to another."""

    op: str
    before: str
    after: str
    tensors: tuple[str, ...]  # by their names after the step


@dataclass(frozen=True)
class Transform:
    """A transpose or layout transform that was "inserted", "removed" or "folded" into a weight."""

    action: str
    op: str
    tensor: str
    source: str | None = None  # the layout that it reads
    target: str | None = None
    on_weight: bool = False


@dataclass(frozen=True)
class Fusion:
    """A fused function or kernel that a step formed, its operators, and how often it is called."""

    kernel: str
    operators: tuple[str, ...]
    calls: int = 1


@dataclass(frozen=True)
class Changes:
    """A summary of what a step did to the module.

    `kept`, `added`, `removed` and `changed` count operators and kernel calls, and not inputs,
    weights or outputs.
    """

    summary: str
    level: str  # "graph", or "loop" for a step that changed only TIR
    kept: int = 0
    added: int = 0
    removed: int = 0
    changed: int = 0
    layouts: tuple[LayoutChange, ...] = ()
    transforms: tuple[Transform, ...] = ()
    fusions: tuple[Fusion, ...] = ()
    kernels_before: int | None = None  # one per fused group, and one per operator outside any
    kernels_after: int | None = None
