"""How far each matched tensor moved, from the traces of both sides."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relaywatch.data.graph import Event
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.alignment import align
from relaywatch.explain.diff.flow import Flow
from relaywatch.explain.diff.maps import error_map
from relaywatch.judge.distance import classes, relative_l2, scaled_errors
from relaywatch.results import ErrorMap, GraphDiff, WrongTensor

_LEAST_FIT = 0.9  # the share of a trace that must be found in a function for it to be its trace


def place_events(flow: Flow, events: Sequence[Event]) -> dict[int, Event]:
    """By vertex. Empty if the trace is of another snapshot, as it is after a skipped step."""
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
    def __init__(self, diff: GraphDiff, before: dict[int, Event], after: dict[int, Event]) -> None:
        self._diff, self._before, self._after = diff, before, after

    def measured(self, wrong: WrongTensor | None) -> tuple[GraphDiff, ErrorMap | None]:
        """The diff with its errors and its first wrong tensor, and a map of that tensor."""
        nodes = list(self._diff.after)
        for index in self._after:
            if gaps := [_gap(*pair) for pair in self._pairs(index)]:
                error = max((error for error, _ in gaps if error is not None), default=None)
                nodes[index] = replace(nodes[index], error=error, gains_nan=any(g for _, g in gaps))
        suspects = [i for i, n in enumerate(nodes) if wrong and n.computes and n.name == wrong.name]
        if wrong is None or not suspects:
            return replace(self._diff, after=tuple(nodes)), None

        def unlikeness(index: int) -> tuple[bool, bool, float]:
            """Names repeat, in a fused function that is called twice and in some importers."""
            event, node = self._after.get(index), nodes[index]
            is_other = event is None or event.site.expression != wrong.expression
            gap = abs((node.error or 0.0) - (wrong.figures.relative_l2 or 0.0))
            return is_other, node.error == 0 and not node.gains_nan, gap

        first = min(suspects, key=unlikeness)
        nodes[first] = replace(nodes[first], is_first_wrong=True)
        if wrong.figures.relative_l2 is not None:
            nodes[first] = replace(nodes[first], error=wrong.figures.relative_l2)
        return replace(self._diff, after=tuple(nodes)), self._map(first, wrong)

    def _pairs(self, index: int) -> list[tuple[Array, Array]]:
        """Each result, and its partner's in the same layout."""
        node = self._diff.after[index]
        if node.partner not in self._before or index not in self._after:
            return []
        assert node.partner is not None
        is_relaid = node.layout != self._diff.before[node.partner].layout
        pairs = zip(self._after[index].outputs, self._before[node.partner].outputs, strict=False)
        return [_lined_up(got, want, is_relaid) for got, want in pairs if got.size == want.size]

    def _map(self, index: int, wrong: WrongTensor) -> ErrorMap | None:
        count = wrong.figures.wrong_elements
        for got, want in self._pairs(index):
            if got.shape == wrong.figures.shape and 0 < count <= got.size:
                errors = np.where(classes(got) == classes(want), scaled_errors(got, want), np.inf)
                least = np.partition(errors.reshape(-1), -count)[-count]
                return error_map(wrong.name, (errors >= least) & (errors > 0))
        return None


def _lined_up(got: Tensor, want: Tensor, is_relaid: bool) -> tuple[Array, Array]:
    new = got.array
    if got == want:
        return new, new
    if got.shape == want.shape and not is_relaid:
        return new, want.array
    return new, align(want.array, new).apply(want.array, got.shape)


def _gap(got: Array, want: Array) -> tuple[float | None, bool]:
    """The relative L2 error, and whether a NaN or an infinity came or went."""
    if got is want:
        return 0.0, False
    if got.dtype == want.dtype == np.float32:  # the usual case, without a float64 copy
        with np.errstate(all="ignore"):
            difference = got - want
            gap, size = (float(np.square(array).sum()) for array in (difference, want))
        if math.isfinite(gap + size) and size > 1e-12:
            return math.sqrt(gap / size), False
    error = relative_l2(got, want)
    is_number = error is not None and math.isfinite(error)
    return error if is_number else None, not np.array_equal(classes(got), classes(want))
