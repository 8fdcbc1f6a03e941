"""Matches the tensors of two runs by value, whatever their names and layouts."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from relaywatch.data.graph import Event, plain_op_name
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.localize.alignment import Alignment, align
from relaywatch.judge.distance import Distance, as_numbers, classes, distance

_NORM_TOLERANCE = 0.05
_MOST_CANDIDATES = 6


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """A tensor of a run, the call that computed it, and that call's inputs.

    An argument or a constant has no event.
    """

    position: int
    tensor: Tensor
    event: Event | None = None
    sources: tuple[TracedTensor, ...] = ()

    @property
    def op(self) -> str | None:
        """The plain name of the operator that computed it, if any did."""
        return None if self.event is None else plain_op_name(self.event.site.op)


class Trace:
    """The tensors of one run, in order, each linked to its inputs.

    Links go by content, so they also hold through tuples, views and in-place updates.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self.tensors: list[TracedTensor] = []
        self._latest: dict[str, TracedTensor] = {}
        for event in events:
            sources = tuple(map(self.find, event.inputs))
            for output in event.outputs:
                self._add(output, event, sources)

    def find(self, tensor: Tensor) -> TracedTensor:
        """Return the latest tensor with this content, adding it as an input if it is new."""
        return self._latest.get(tensor.blob.digest) or self._add(tensor, None, ())

    def _add(
        self, tensor: Tensor, event: Event | None, sources: tuple[TracedTensor, ...]
    ) -> TracedTensor:
        traced = self._latest[tensor.blob.digest] = TracedTensor(
            len(self.tensors), tensor, event, sources
        )
        self.tensors.append(traced)
        return traced


@dataclass(frozen=True)
class EqualTensor:
    """A tensor of the trace that equals the one looked for, perhaps in another axis order."""

    traced: TracedTensor
    alignment: Alignment | None = None  # None if the elements are in the same order


class Matcher:
    """Looks up tensors by value among those of `trace`, within `tolerance`."""

    def __init__(self, trace: Trace, tolerance: Distance) -> None:
        self._tolerance = tolerance
        self._by_content = {traced.tensor.blob.digest: traced for traced in trace.tensors}
        self._by_size: dict[int, list[TracedTensor]] = defaultdict(list)
        for traced in self._by_content.values():
            self._by_size[traced.tensor.size].append(traced)
        self._by_norm: dict[int, list[tuple[float, int, TracedTensor]]] = {}
        self._known: dict[Tensor, EqualTensor | None] = {}

    def match(self, tensor: Tensor) -> EqualTensor | None:
        """Return a tensor of the trace that equals this one, or None."""
        if traced := self._by_content.get(tensor.blob.digest):
            return EqualTensor(traced)
        if tensor not in self._known:
            self._known[tensor] = self._search(tensor)
        return self._known[tensor]

    def _search(self, tensor: Tensor) -> EqualTensor | None:
        for traced in self.candidates(tensor):
            alignment = align(traced.tensor.array, tensor.array)
            if self.agree(tensor.array, alignment.apply(traced.tensor.array, tensor.shape)):
                return EqualTensor(traced, None if alignment.keeps_order else alignment)
        return None

    def agree(self, got: Array, want: Array) -> bool:
        """Return whether two arrays are within the tolerance, with the same NaNs and infinities."""
        return (
            np.array_equal(classes(got), classes(want)) and distance(got, want) <= self._tolerance
        )

    def candidates(self, tensor: Tensor) -> Iterator[TracedTensor]:
        """Yield tensors of the same size and about the same L1 norm, which reordering preserves."""
        if tensor.size not in self._by_norm:
            tensors = self._by_size.get(tensor.size, [])
            self._by_norm[tensor.size] = sorted((_norm(f.tensor), f.position, f) for f in tensors)
        ranked, norm = self._by_norm[tensor.size], _norm(tensor)
        middle = bisect_left(ranked, (norm,))
        near = ranked[max(0, middle - _MOST_CANDIDATES) : middle + _MOST_CANDIDATES]
        for other, _, traced in sorted(near, key=lambda item: abs(item[0] - norm))[
            :_MOST_CANDIDATES
        ]:
            if abs(other - norm) <= _NORM_TOLERANCE * norm:
                yield traced


def _norm(tensor: Tensor) -> float:
    values = as_numbers(tensor.array)
    with np.errstate(over="ignore"):
        return float(np.abs(values[np.isfinite(values)]).sum())
