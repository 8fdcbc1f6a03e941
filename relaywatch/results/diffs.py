"""The result types that hold a step's diff, in enough detail to draw it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relaywatch.results._enum import TextEnum
from relaywatch.results.changes import Changes


class State(TextEnum):
    """What a step did to a node."""

    KEPT = "kept"
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"


class Aspect(TextEnum):
    """The respect in which a node differs from its partner. The value starts the saved note."""

    LAYOUT = "layout"
    DTYPE = "dtype"
    SHAPE = "shape"
    VALUES = "values"  # of a constant
    CODE = "code"  # of a kernel
    INPUTS = "inputs"
    MEMORY = "memory"  # whose storage its result reuses
    REPLACED = "was"  # it was another operator, or another kind of node
    LOWERED = "lowered"  # an operator became a kernel
    FUSED = "fused"  # it joined a fused function
    UNFUSED = "unfused"
    MERGED = "merged"  # a fused function became one kernel
    ATTRIBUTE = "attribute"  # of an operator; the note starts with the attribute's own name


_ASPECTS = {aspect.value: aspect for aspect in Aspect if aspect is not Aspect.ATTRIBUTE}


@dataclass(frozen=True)
class Note:
    """The typed form of one of `DiffNode.notes`. Only this class writes or parses their text."""

    aspect: Aspect
    detail: str  # for display only
    attribute: str = ""  # its name, if the aspect is `ATTRIBUTE`

    @property
    def subject(self) -> str:
        """The word that the note starts with: the aspect, or the attribute's name."""
        return self.attribute if self.aspect is Aspect.ATTRIBUTE else self.aspect.value

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}" if self.detail else self.subject

    @staticmethod
    def parse(text: str) -> Note:
        """Read a saved note. An attribute called `layout` or `dtype` is read as that aspect."""
        subject, _, detail = text.partition(": ")
        if subject in _ASPECTS:
            return Note(_ASPECTS[subject], detail)
        return Note(Aspect.ATTRIBUTE, detail, subject)


@dataclass(frozen=True)
class DiffNode:
    """One node of the graph before or after a step.

    `inputs` are indices into its own side, and `partner` is the index of the matching node on the
    other side. Read `notes` through `notes_of`.
    """

    kind: str  # "parameter", "constant", "operator", "kernel" or "output"
    name: str
    op: str
    state: State
    types: tuple[str, ...] = ()  # of its results
    inputs: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()  # which result of each input it reads; empty if always the first
    layout: str | None = None
    partner: int | None = None
    group: str | None = None  # the fused function that holds it
    call: int | None = None  # tells apart the calls of `group`
    notes: tuple[str, ...] = ()  # how it differs from its partner, each the text of a `Note`
    error: float | None = None  # relative L2 against its partner, where that was measured
    gains_nan: bool = False  # a NaN or an infinity appeared or disappeared
    is_first_wrong: bool = False
    layer: str | None = None  # of the model, if its importer recorded one

    @property
    def computes(self) -> bool:
        """Whether it is an operator or a kernel call."""
        return self.kind in ("operator", "kernel")


def notes_of(node: DiffNode) -> tuple[Note, ...]:
    """Return a node's notes in their typed form."""
    return tuple(map(Note.parse, node.notes))


def differs_in(node: DiffNode, aspect: Aspect) -> bool:
    """Return whether a node has a note with this aspect."""
    return any(note.aspect is aspect for note in notes_of(node))


@dataclass(frozen=True)
class GraphDiff:
    """The graphs before and after a step, each in order of execution.

    Operators that were merged into one kernel all have that kernel as their partner.
    """

    before: tuple[DiffNode, ...]
    after: tuple[DiffNode, ...]

    def __post_init__(self) -> None:
        for side, other in ((self.before, self.after), (self.after, self.before)):
            for index, node in enumerate(side):
                if not node.computes and node.kind not in ("parameter", "constant", "output"):
                    raise ValueError(f"node {index} is of an unknown kind")
                is_wired = all(0 <= source < index for source in node.inputs)
                if not is_wired or len(node.ports) not in (0, len(node.inputs)):
                    raise ValueError(f"node {index} has inputs that are not earlier nodes")
                if node.partner is not None and not 0 <= node.partner < len(other):
                    raise ValueError(f"node {index} has a partner that is not there")

    def to_networkx(self) -> tuple[Any, Any]:
        """Return both sides as `networkx.DiGraph`s, with a `DiffNode`'s fields as attributes."""
        import networkx as nx

        graphs = nx.DiGraph(), nx.DiGraph()
        for graph, side in zip(graphs, (self.before, self.after), strict=True):
            graph.add_nodes_from((index, vars(node)) for index, node in enumerate(side))
            graph.add_edges_from((s, index) for index, node in enumerate(side) for s in node.inputs)
        return graphs


@dataclass(frozen=True)
class TextDiff:
    """The diff of one kernel's printed IR, or of the graph-level functions'.

    Each line starts with " ", "-", "+" or "@@". Removed lines are shown with the new variable
    names.
    """

    name: str
    lines: tuple[str, ...]
    added: int
    removed: int
    omitted: int = 0  # lines cut from the end


@dataclass(frozen=True)
class ErrorMap:
    """Where a tensor is wrong: percentages, rounded up, in bins of neighbouring indices."""

    name: str
    shape: tuple[int, ...]
    axes: tuple[tuple[int, ...], ...]  # along each axis
    plane_axes: tuple[int, ...] = ()
    plane: tuple[tuple[int, ...], ...] = ()  # over those two axes, by row


@dataclass(frozen=True)
class StepDiff:
    """What one step did: its graph diff, IR diffs and error maps. `Report.diff` returns one."""

    step: int
    pass_name: str
    changes: Changes
    graph: GraphDiff | None = field(default=None, repr=False)
    texts: tuple[TextDiff, ...] = field(default=(), repr=False)
    maps: tuple[ErrorMap, ...] = field(default=(), repr=False)
    kernels_omitted: int = 0  # changed kernels whose text was not kept
    kernel: TextDiff | None = field(default=None, repr=False)  # all of the one that is blamed
    given: TextDiff | None = field(default=None, repr=False)  # the module of `input` or of a crash
    kernels_added: tuple[str, ...] = field(default=(), repr=False)
    kernels_removed: tuple[str, ...] = field(default=(), repr=False)

    @property
    def title(self) -> str:
        """The pass, the step's index and the summary, on one line."""
        return f"{self.pass_name} (step {self.step}): {self.changes.summary}"

    def save(self, path: str | os.PathLike[str], *, full: bool = False) -> None:
        """Write a .svg, .png, .dot or .diff file. With `full`, a large graph is not folded."""
        from relaywatch.report.display import save_diff  # a listed exception to the import layers

        save_diff(self, Path(path), full=full)

    def _repr_html_(self) -> str:
        from relaywatch.report.display import diff_html  # a listed exception too

        return diff_html(self)
