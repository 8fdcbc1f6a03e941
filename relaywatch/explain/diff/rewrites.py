"""Finds which of a graph pass's rewrites is wrong, and counts those that are right.

A rewrite after a wrong one gets wrong inputs, so its results say nothing. The step is therefore
run again with the wrong results put right. What then agrees with the earlier run is right.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relaywatch.data.execution import Corrections
from relaywatch.data.graph import Event
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.diff.values import Values
from relaywatch.results import DiffNode, GraphDiff, State, WrongRewrite


@dataclass(frozen=True)
class Rerun:
    """Runs the module after a step again. `run` gives its events, and whether it is then right."""

    run: Callable[[Corrections], tuple[Sequence[Event], bool]]
    agree: Callable[[Array, Array], bool]  # whether a tensor is as expected, but for rounding
    most_runs: int


class _Trace:
    """One run after the step, with the nodes in `corrected` given their earlier values."""

    def __init__(self, search: RewriteSearch, corrected: Mapping[int, Corrections]) -> None:
        self.corrected, self._search = corrected, search
        flat = tuple(item for items in corrected.values() for item in items)
        self._events, self.is_right = search.rerun.run(flat)
        self._placed = search.place(self._events)
        self._values = Values(search.diff, search.before, self._placed)

    @cached_property
    def agrees(self) -> dict[int, bool]:
        """For each node that has a counterpart, whether their results are the same."""
        pairs = {index: self._values.with_counterpart(index) for index in self._placed}
        agree = self._search.rerun.agree
        return {i: all(agree(*pair) for pair in own) for i, own in pairs.items() if own}

    def first_wrong(self) -> int | None:
        """The first node that differs. One whose readers are right is only an inner value."""
        nodes, leads_to_right = self._search.diff.after, set[int]()
        for index in reversed(range(len(nodes))):
            if index not in self.corrected and (self.agrees.get(index) or index in leads_to_right):
                leads_to_right.update(nodes[index].inputs)
        differing = (index for index, is_same in self.agrees.items() if not is_same)
        return min((index for index in differing if index not in leads_to_right), default=None)

    @property
    def right(self) -> set[int]:
        """The nodes that agree with their counterparts."""
        return {index for index, is_same in self.agrees.items() if is_same}

    def correction(self, index: int) -> Corrections:
        """What gives a node the results of its counterpart."""
        event = self._placed[index]
        number = next(at for at, other in enumerate(self._events) if other is event)
        with np.errstate(all="ignore"):
            pairs = self._values.with_counterpart(index)
            return ((number, tuple(Tensor.of(want.astype(got.dtype)) for got, want in pairs)),)

    def counterpart(self, index: int) -> int | None:
        """The node before the step that one after it stands for."""
        return self._values.counterpart(index)


@dataclass(frozen=True)
class RewriteSearch:
    """`before` has the events before the step by node. `place` gives the same for those after."""

    diff: GraphDiff
    before: dict[int, Event]
    place: Callable[[Sequence[Event]], dict[int, Event]]
    rerun: Rerun

    def wrong_rewrite(self) -> WrongRewrite | None:
        """Return the first wrong rewrite, or None unless putting it right shows it to be one."""
        trace, stands_alone = _Trace(self, {}), set[int]()
        while not trace.is_right and len(trace.corrected) < self.rerun.most_runs:
            if (index := trace.first_wrong()) is None or index in trace.corrected:
                break
            earlier, trace = trace, _Trace(self, {**trace.corrected, index: trace.correction(index)})
            if trace.right - earlier.right - {index}:
                stands_alone.add(index)
        if not trace.corrected:
            return None
        # Without this, the first may be half of a rewrite that passes through a kept operator.
        is_sure = self.diff.after[first := min(trace.corrected)].is_first_wrong
        if not trace.is_right:
            is_sure &= first in stands_alone
            return self._described(trace, max(1, len(stands_alone)), None) if is_sure else None
        for index in sorted(trace.corrected)[:-1]:
            if not (is_sure and index in stands_alone):
                fewer = _Trace(self, {i: c for i, c in trace.corrected.items() if i != index})
                trace = fewer if fewer.is_right else trace
        ends = {index for index in trace.agrees if self._ends_a_rewrite(trace, index)}
        return self._described(trace, len(trace.corrected), len(ends - trace.corrected.keys()))

    def _ends_a_rewrite(self, trace: _Trace, index: int) -> bool:
        inputs = [i for i in self.diff.after[index].inputs if self.diff.after[i].computes]
        is_fed_anew = any(self._is_open(trace, source) for source in inputs)
        return trace.agrees[index] and (is_fed_anew or self._is_changed(index))

    def _is_open(self, trace: _Trace, index: int) -> bool:
        """Whether a node's result is inside a rewrite, and had no equal before the step."""
        return not trace.agrees.get(index, not self._is_changed(index))

    def _is_changed(self, index: int) -> bool:
        """Whether a node is new or changed, has a changed constant, or lost an input's operator."""
        before, after = self.diff.before, self.diff.after
        node = after[index]
        if node.state is not State.KEPT or node.partner is None:
            return True
        for old, new in zip(before[node.partner].inputs, node.inputs, strict=False):
            was, now = before[old], after[new]
            if was.state is State.REMOVED and now.state is not State.ADDED:
                return True
            if not now.computes and now.state is not State.KEPT:
                return True
        return False

    def _described(self, trace: _Trace, wrong: int, right: int | None) -> WrongRewrite:
        first, (before, after) = min(trace.corrected), (self.diff.before, self.diff.after)
        new = _with_sources(after, first, lambda index: self._is_open(trace, index))
        kept = set(map(trace.counterpart, trace.right - {first}))
        old, last = [], trace.counterpart(first)
        if last is not None and last not in kept:
            old = _with_sources(before, last, lambda index: index not in kept)
        return WrongRewrite(_bindings(before, old), _bindings(after, new), wrong, right)


def _with_sources(nodes: Sequence[DiffNode], last: int, counts: Callable[[int], bool]) -> list[int]:
    found, pending = {last}, [last]
    while pending:
        for source in nodes[pending.pop()].inputs:
            if source not in found and nodes[source].computes and counts(source):
                found.add(source)
                pending.append(source)
    return sorted(found)


def _bindings(nodes: Sequence[DiffNode], indices: Sequence[int]) -> tuple[str, ...]:
    def shown(node: DiffNode) -> str:
        return "constant" if node.kind == "constant" else node.name

    return tuple(
        f"{node.name} = {node.op}({', '.join(shown(nodes[source]) for source in node.inputs)})"
        for node in (nodes[index] for index in indices)
    )
