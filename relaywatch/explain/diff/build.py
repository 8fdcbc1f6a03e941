"""Builds the `StepDiff` of each step. This is the entry point of `explain.diff`.

Diffs are built after the steps are judged, so the verdict never depends on them.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

from relaywatch.data.graph import Event, Graph
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import Array
from relaywatch.explain.diff.compare import compare_flows
from relaywatch.explain.diff.facts import changes_in
from relaywatch.explain.diff.flow import Flow, flow_of, in_place_kernels
from relaywatch.explain.diff.listings import MODULE, module_listing
from relaywatch.explain.diff.maps import error_map
from relaywatch.explain.diff.sentence import (
    kernels_sentence,
    line_counts,
    renamed_parameters,
    text_sentence,
)
from relaywatch.explain.diff.text import diff_texts, whole_diff
from relaywatch.explain.diff.values import Values, place_events
from relaywatch.results import Changes, ErrorMap, Status, StepDiff, StepKind, TextDiff, WrongTensor

_ONLY_NAMES = "only names or annotations changed"
_UNSEEN = "a change that does not show in the printed IR"
_UNFINISHED = "the step returned no module"
_MOST_MAPS = 4
# Printing is slow, so a step that is right and changes many kernels shows only a few of them.
_FEW_KERNELS, _EXAMPLE_KERNELS, _MOST_KERNELS = 6, 2, 16
_MOST_LINES = {False: 300, True: 3000}  # by whether the step is wrong


class SnapshotReader(Protocol):
    """Reads snapshots with TVM, which this package does not import."""

    def dataflow(self, snapshot: Snapshot, entry: str) -> Graph | None:
        """Return a function's dataflow graph, or None if it cannot be read."""

    def text(self, part: GraphSource | Kernel) -> str | None:
        """Return the printed IR, or None if TVM cannot print it."""


@dataclass(frozen=True)
class StepFacts:
    """What the check knows about one step. `after` is None if the step changed nothing."""

    index: int
    pass_name: str
    kind: StepKind
    status: Status
    before: Snapshot | None
    after: Snapshot | None
    wrong_kernel: str | None
    wrong_tensor: WrongTensor | None
    wrong_elements: Sequence[tuple[str, Array]]  # a mask for each output, by name
    traces: Callable[[], tuple[Sequence[Event], Sequence[Event]]] | None  # runs both sides


class DiffBuilder:
    """Builds the diffs of one module's steps.

    Give it the steps in order: the layouts inferred for one graph are carried over to the next.
    """

    def __init__(self, reader: SnapshotReader, entries: Sequence[str]) -> None:
        self._reader, self._entries = reader, entries
        self._last: tuple[GraphSource | None, Flow] | None = None
        self._text = lru_cache(64)(self._print)

    def diff(self, step: StepFacts) -> StepDiff | None:
        """Return what the step did, or None if there is nothing to show."""
        with _collection_paused():
            diff = self._diff(step)
            return diff and replace(diff, kernel=self._blamed_kernel(step), given=self._given(step))

    def _blamed_kernel(self, step: StepFacts) -> TextDiff | None:
        name = step.wrong_kernel
        if name is None or step.before is None or not step.status.is_wrong:
            return None
        snapshots = step.before, step.after or step.before
        old, new = (self._text(snapshot.kernels.get(name)) for snapshot in snapshots)
        if new is None or not (old or new):
            return None
        return whole_diff(name, new if old is None else old, new)

    def _given(self, step: StepFacts) -> TextDiff | None:
        if step.before is None or not _shows_given(step):
            return None
        return module_listing(step.before, self._text, _MOST_LINES[step.status.is_wrong])

    def _diff(self, step: StepFacts) -> StepDiff | None:
        index, before, after = step.index, step.before, step.after
        name, maps = step.pass_name, _maps(step)
        if before is None or after is None:
            if not maps and (before is None or not _shows_given(step)):
                return None
            summary = "the module as it arrived" if step.kind is StepKind.INPUT else _UNFINISHED
            return StepDiff(index, name, Changes(summary, "graph"), maps=maps)
        if step.kind is StepKind.CODEGEN:
            built = text_sentence(after.kernels_changed_since(before), "passed to code generation")
            return StepDiff(index, name, Changes(built, "loop"), maps=maps)
        kernels = _KernelChanges(before, after, step.wrong_kernel)
        is_wrong = step.status.is_wrong
        is_tir_only = before.graph == after.graph
        names = kernels.all if is_tir_only else kernels.rewritten
        shown = names if is_wrong or len(names) <= _FEW_KERNELS else names[:_EXAMPLE_KERNELS]
        shown = shown[:_MOST_KERNELS]
        texts = []
        for kernel in shown:
            sides = [self._text(snapshot.kernels.get(kernel)) for snapshot in (before, after)]
            if sides[0] is not None and sides[1] is not None:
                text = diff_texts(kernel, sides[0], sides[1], _MOST_LINES[is_wrong])
                texts += [text] if text else []
                kernels.renamed |= set() if text else {kernel}
        omitted = len(names) - len(shown)
        changes = Changes(kernels.sentence(texts) or _nothing_visible(step), "loop")
        diff = StepDiff(index, name, changes, None, tuple(texts), maps, omitted)
        diff = replace(diff, kernels_added=kernels.added, kernels_removed=kernels.removed)
        return diff if is_tir_only else self._with_graph(diff, step, kernels)

    def _with_graph(self, diff: StepDiff, step: StepFacts, kernels: _KernelChanges) -> StepDiff:
        assert step.before is not None and step.after is not None
        kernel_clause = kernels.sentence(diff.texts)
        sides = [self._text(snapshot.graph) for snapshot in (step.before, step.after)]
        text, is_printed = None, None not in sides
        if sides[0] is not None and sides[1] is not None:
            text = diff_texts(MODULE, sides[0], sides[1], _MOST_LINES[step.status.is_wrong])
            if text is None and step.status.is_wrong and not diff.texts:  # a name may be the fault
                text = diff_texts(MODULE, sides[0], sides[1], _MOST_LINES[True], with_names=True)
            diff = replace(diff, texts=(text, *diff.texts) if text else diff.texts)
        old, new = self._flow(step.before), self._flow(step.after)
        if old is None or new is None:
            summary = f"the module was rewritten{f': {line_counts([text])}' if text else ''}"
            return replace(diff, changes=Changes(summary, "graph"))
        graph = compare_flows(old, new, frozenset(kernels.renamed))
        changes = changes_in(graph, old, new)
        if not changes.summary:
            detail = f"in the text, {line_counts([text])}" if text else kernel_clause
            detail = (step.status.is_wrong and renamed_parameters(graph)) or detail
            same = f"same dataflow; {detail}" if detail else _nothing_visible(step)
            changes = replace(changes, summary=same if is_printed else "same dataflow")
        traces = step.traces
        events = traces() if traces and step.status is not Status.EXACT else ((), ())
        values = Values(graph, place_events(old, events[0]), place_events(new, events[1]))
        graph, inner = values.measured(step.wrong_tensor)
        is_new_map = inner and all(replace(m, name=inner.name) != inner for m in diff.maps)
        maps = (inner, *diff.maps) if inner and is_new_map else diff.maps
        return replace(diff, changes=changes, graph=graph, maps=maps)

    def _flow(self, snapshot: Snapshot) -> Flow | None:
        digests = {name: kernel.source.digest for name, kernel in snapshot.kernels.items()}
        if self._last is not None and self._last[0] == snapshot.graph:
            for vertex in self._last[1].vertices.values():
                if vertex.kind == "kernel":  # TIR steps in between may have changed its code
                    vertex.content = digests.get(vertex.op)
            return self._last[1]
        graphs = {entry: self._dataflow(snapshot, entry) for entry in self._entries}
        if not (found := {entry: graph for entry, graph in graphs.items() if graph is not None}):
            return None
        self._last = snapshot.graph, flow_of(found, digests)
        return self._last[1]

    def _dataflow(self, snapshot: Snapshot, entry: str) -> Graph | None:
        """Read a function's graph, passing only the in-place kernels, since parsing is slow."""
        if snapshot.graph is None or entry in snapshot.kernels:
            return None
        graph = self._reader.dataflow(replace(snapshot, kernels={}), entry)
        if graph and (names := in_place_kernels(graph) & set(snapshot.kernels)):
            kernels = {name: snapshot.kernels[name] for name in names}
            graph = self._reader.dataflow(replace(snapshot, kernels=kernels), entry)
        return graph

    def _print(self, part: GraphSource | Kernel | None) -> str | None:
        """Return the printed IR: empty for a missing part, and None if TVM cannot print it."""
        return "" if part is None else self._reader.text(part)


class _KernelChanges:
    """The kernels that a step rewrote, added and removed. The wrong one is listed first."""

    def __init__(self, before: Snapshot, after: Snapshot, suspect: str | None) -> None:
        changed = sorted(after.kernels_changed_since(before), key=lambda name: name != suspect)
        self.rewritten = [name for name in changed if name in before.kernels]
        self.added = tuple(name for name in changed if name not in before.kernels)
        self.removed = tuple(name for name in before.kernels if name not in after.kernels)
        self.all = [*changed, *self.removed]
        self.renamed: set[str] = set()

    def sentence(self, texts: Sequence[TextDiff]) -> str:
        rewritten = [name for name in self.rewritten if name not in self.renamed]
        texts = [text for text in texts if text.name in rewritten]
        clauses = [text_sentence(rewritten, "rewritten", texts)] if rewritten else []
        for names, verb in ((self.added, "added"), (self.removed, "removed")):
            clauses += [kernels_sentence(names, verb)] if names else []
        return "; ".join(clauses)


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Pause the garbage collector, which a graph's many small, acyclic objects would trigger."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _shows_given(step: StepFacts) -> bool:
    return step.kind is StepKind.INPUT or step.status is Status.CRASH


def _nothing_visible(step: StepFacts) -> str:
    """Return the summary of a step whose diff is empty. A wrong step did more than rename."""
    return _UNSEEN if step.status.is_wrong else _ONLY_NAMES


def _maps(step: StepFacts) -> tuple[ErrorMap, ...]:
    maps = (error_map(name, mask) for name, mask in step.wrong_elements[:_MOST_MAPS])
    return tuple(found for found in maps if found is not None)
