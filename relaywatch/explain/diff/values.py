"""Measures how much each paired tensor changed, from traces of the runs before and after a step."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relaywatch.data.graph import Event
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.diff.flow import Flow
from relaywatch.explain.diff.layouts import plain_order
from relaywatch.explain.diff.maps import error_map
from relaywatch.explain.localize.alignment import Alignment, align
from relaywatch.judge.distance import classes, relative_l2, scaled_errors
from relaywatch.results import ErrorMap, GraphDiff, WrongTensor

_LEAST_FIT = 0.9  # a trace belongs to a function if this share of its events is found there


def place_events(flow: Flow, events: Sequence[Event]) -> dict[int, Event]:
    """Return the traced event of each vertex.

    The result is empty if the trace is of another snapshot, as it is after a skipped step.
    """
    best: dict[int, Event] = {}
    for function in dict.fromkeys(vertex.function for vertex in flow.vertices.values()):
        waiting: dict[tuple[str, str], deque[int]] = defaultdict(deque)
        for index, vertex in flow.vertices.items():
            if vertex.computes and vertex.function == function:
                waiting[vertex.name, vertex.op].append(index)
        placed = {}
        for event in events:
            if queue := waiting.get((event.site.name, event.site.op)):
                placed[queue.popleft()] = event
        best = max(best, placed, key=len)
    return best if len(best) >= _LEAST_FIT * len(events) else {}


class Values:
    """Adds measured errors to a graph diff, given each side's events by vertex."""

    def __init__(self, diff: GraphDiff, before: dict[int, Event], after: dict[int, Event]) -> None:
        self._diff, self._before, self._after = diff, before, after

    def measured(self, wrong: WrongTensor | None) -> tuple[GraphDiff, ErrorMap | None]:
        """Return the diff with errors and the first wrong tensor marked, and that tensor's map."""
        nodes = list(self._diff.after)
        for index in self._after:
            if gaps := [_gap(*pair) for pair in self._pairs(index, nodes[index].partner)]:
                error = max((error for error, _ in gaps if error is not None), default=None)
                nodes[index] = replace(nodes[index], error=error, gains_nan=any(g for _, g in gaps))
        suspects = [i for i, n in enumerate(nodes) if wrong and n.computes and n.name == wrong.name]
        if wrong is None or not suspects:
            return replace(self._diff, after=tuple(nodes)), None

        def mismatch(index: int) -> tuple[bool, bool, float]:
            """Rank nodes of one name, best first. Fused functions and importers repeat names."""
            event, node = self._after.get(index), nodes[index]
            is_other = event is None or event.site.expression != wrong.expression
            gap = abs((node.error or 0.0) - (wrong.figures.relative_l2 or 0.0))
            return is_other, node.error == 0 and not node.gains_nan, gap

        first = min(suspects, key=mismatch)
        nodes[first] = replace(nodes[first], is_first_wrong=True)
        if wrong.figures.relative_l2 is not None:
            nodes[first] = replace(nodes[first], error=wrong.figures.relative_l2)
        return replace(self._diff, after=tuple(nodes)), self._map(first, wrong)

    def _pairs(self, index: int, partner: int | None) -> list[tuple[Array, Array]]:
        """Return each result of a node with its partner's result, in the same layout."""
        if partner is None or partner not in self._before or index not in self._after:
            return []
        layouts = self._diff.after[index].layout, self._diff.before[partner].layout
        pairs = zip(self._after[index].outputs, self._before[partner].outputs, strict=False)
        return [_lined_up(got, want, *layouts) for got, want in pairs if got.size == want.size]

    def _counterpart(self, index: int) -> int | None:
        """Return a node's partner or, for a new node, what its consumer used to read."""
        before, after = self._diff.before, self._diff.after
        replaced = (
            was
            for reader in after[index:]
            if reader.partner is not None
            for was, now in zip(before[reader.partner].inputs, reader.inputs, strict=False)
            if now == index
        )
        return next(replaced, None) if after[index].partner is None else after[index].partner

    def _map(self, index: int, wrong: WrongTensor) -> ErrorMap | None:
        count = wrong.figures.wrong_elements
        for got, want in self._pairs(index, self._counterpart(index)):
            if got.shape == wrong.figures.shape and 0 < count <= got.size:
                errors = np.where(classes(got) == classes(want), scaled_errors(got, want), np.inf)
                least = np.partition(errors.reshape(-1), -count)[-count]
                return error_map(wrong.name, (errors >= least) & (errors > 0))
        return None


def _lined_up(got: Tensor, want: Tensor, now: str | None, was: str | None) -> tuple[Array, Array]:
    new = got.array
    if got.shape == want.shape and (now == was or len(got.shape) < 2):
        return new, new if got == want else want.array
    if now and was:
        (old_names, source), (new_names, target) = plain_order(was), plain_order(now)
        if (old_names, len(source), len(target)) == (new_names, len(want.shape), len(got.shape)):
            return new, Alignment(source, target).apply(want.array, got.shape)
    return new, align(want.array, new).apply(want.array, got.shape)


def _gap(got: Array, want: Array) -> tuple[float | None, bool]:
    """Return the relative L2 error, and whether a NaN or an infinity appeared or disappeared."""
    if got is want:
        return 0.0, False
    if got.dtype == want.dtype == np.float32:  # the usual case, without a float64 copy
        with np.errstate(all="ignore"):
            flat = [array.ravel(order="K") for array in (got - want, want)]
            gap, size = (float(np.einsum("i,i", array, array)) for array in flat)
        if math.isfinite(gap + size) and size > 1e-12:
            return math.sqrt(gap / size), False
    error = relative_l2(got, want)
    is_number = error is not None and math.isfinite(error)
    return error if is_number else None, not np.array_equal(classes(got), classes(want))
