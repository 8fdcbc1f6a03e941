"""Finds faults in inner tensors that later layers shrink to the size of a rounding error.

A correct rewrite may change inner tensors too. So only two patterns count, which no correct rewrite
produces: a few elements that are far off, and an error that no later operator undoes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.graph import Event
from relaywatch.data.tensors import Array, Tensor
from relaywatch.explain.localize.alignment import align
from relaywatch.explain.localize.first_wrong import Divergence
from relaywatch.explain.localize.matching import Matcher, Trace, TracedTensor
from relaywatch.judge.distance import Distance, distance, scaled_errors

_SPARSE_SHARE = 0.005
_SPARSE_MARGIN = 500  # times the worst rounding error
_ERROR_MARGIN = 5  # times the typical one
# An error that shrinks by this factor in one operator was undone, as a rescaling can be.
# A real error only shrinks gradually.
_UNDONE_FACTOR = 20
_UNRELATED = 0.05
_DISCONTINUOUS_OPS = (
    *("round", "floor", "ceil", "sign", "quantize"),
    *("arg", "topk", "sort", "less", "greater"),
)


@dataclass(frozen=True)
class _Counterpart:
    """The most similar tensor of the earlier run. `want` is its value in the later layout."""

    traced: TracedTensor
    want: Array
    gap: Distance


class HiddenFaults:
    """Searches the traces before and after a step whose outputs differ only by rounding."""

    def __init__(self, before: Sequence[Event], after: Sequence[Event], rounding: Distance) -> None:
        self._old, self._new, self._rounding = Trace(before), Trace(after), rounding
        matcher = Matcher(self._old, rounding)
        known = {traced.tensor.blob: traced for traced in self._old.tensors}
        self._same = {traced for traced in self._new.tensors if traced.tensor.blob in known}
        self._counterparts = {
            traced: counterpart
            for traced in self._new.tensors
            if traced.event
            and traced not in self._same
            and (counterpart := _counterpart(traced, matcher, rounding))
        }
        self._kept = {known[traced.tensor.blob] for traced in self._same}
        self._kept |= {
            t.traced for t in self._counterparts.values() if t.gap <= rounding * _ERROR_MARGIN
        }

    def sparse_error(self) -> Divergence | None:
        """Return the first tensor that is as before except for a few far-off elements."""
        for traced, counterpart in self._counterparts.items():
            if (
                counterpart.traced.op == traced.op
                and counterpart.traced not in self._kept
                and self._has_sparse_error(traced)
            ):
                # The fault may be a new operator, just before the first with a counterpart.
                sources = filter(self._has_sparse_error, traced.sources)
                return self._divergence(next(sources, traced))
        return None

    def _has_sparse_error(self, traced: TracedTensor) -> bool:
        counterpart = self._counterparts.get(traced)
        if counterpart is None or counterpart.gap.worst <= self._rounding.worst * _SPARSE_MARGIN:
            return False
        errors = scaled_errors(traced.tensor.array, counterpart.want)
        off = errors > self._rounding.worst * _ERROR_MARGIN
        is_few = np.count_nonzero(off) <= _SPARSE_SHARE * np.count_nonzero(counterpart.want)
        return bool(is_few) and not _is_whole_channels(off, counterpart.want != 0)

    def lasting_error(
        self, outputs: Sequence[Tensor], rounded_before: Sequence[Event] = ()
    ) -> Divergence | None:
        """Return the tensor where an error starts that reaches `outputs` without being undone.

        If the two traces were run in float64, `rounded_before` is the earlier run in its own
        precision.
        """
        rounded = [tensor for event in rounded_before for tensor in event.outputs]
        computed = [traced for traced in self._old.tensors if traced.event is not None]
        narrow = dict(zip(computed, rounded, strict=True)) if len(rounded) == len(computed) else {}
        # For each tensor that carries an error: its size, and where it began.
        affected: dict[TracedTensor, tuple[float, TracedTensor]] = {}
        for traced in self._new.tensors:
            inherited = [affected[source] for source in traced.sources if source in affected]
            counterpart = self._counterparts.get(traced)
            if counterpart is None:
                if inherited and traced not in self._same:
                    affected[traced] = inherited[0]
            elif lasting := [start for size, start in inherited if self._lasts(size, traced)]:
                first = min(lasting, key=lambda start: start.position)
                affected[traced] = (counterpart.gap.typical, first)
            elif not inherited and self._is_off(counterpart, narrow.get(counterpart.traced)):
                affected[traced] = (counterpart.gap.typical, traced)
        reached = [
            affected[traced][1] for traced in map(self._new.find, outputs) if traced in affected
        ]
        return self._divergence(reached[0]) if reached else None

    def _lasts(self, size: float, traced: TracedTensor) -> bool:
        """Return whether an incoming error of this size survives the operator.

        Only an operator that the step changed, or one that normalises, can undo an error.
        """
        counterpart = self._counterparts[traced]
        constants = [
            [s.tensor for s in f.sources if s.event is None] for f in (traced, counterpart.traced)
        ]
        is_unchanged = traced.op == counterpart.traced.op and constants[0] == constants[1]
        normalises = any(word in (traced.op or "") for word in ("norm", "softmax", "divide"))
        return (is_unchanged and not normalises) or counterpart.gap.typical * _UNDONE_FACTOR > size

    def _is_off(self, counterpart: _Counterpart, rounded: Tensor | None) -> bool:
        if counterpart.gap.typical <= self._rounding.typical * _ERROR_MARGIN:
            return False
        exact = counterpart.traced.tensor
        if rounded is None or rounded.shape != exact.shape:
            return True
        return (
            counterpart.gap.typical > distance(rounded.array, exact.array).typical * _UNDONE_FACTOR
        )

    def _divergence(self, traced: TracedTensor) -> Divergence:
        assert traced.event is not None
        return Divergence(traced.event.site, traced.tensor.array, self._counterparts[traced].want)


def _counterpart(traced: TracedTensor, earlier: Matcher, rounding: Distance) -> _Counterpart | None:
    best, got = None, traced.tensor.array
    for other in earlier.candidates(traced.tensor):
        want = align(other.tensor.array, got).apply(other.tensor.array, got.shape)
        gap = distance(got, want)
        if gap.typical < (_UNRELATED if best is None else best.gap.typical):
            best = _Counterpart(other, want, gap)
            if gap <= rounding:
                break
    return best


def has_discontinuous_op(events: Sequence[Event]) -> bool:
    """Return whether some operator, such as argmax, can turn a rounding error into a jump."""
    for event in events:
        is_discrete = not all(is_float(tensor.dtype) for tensor in event.outputs)
        reads_floats = any(is_float(tensor.dtype) for tensor in event.inputs)
        if reads_floats and (
            is_discrete or any(word in event.site.op for word in _DISCONTINUOUS_OPS)
        ):
            return True
    return False


def _is_whole_channels(off: Array, nonzero: Array) -> bool:
    """Return whether the differing elements mostly fill the slices that they touch on an axis.

    A correct pass does this when it moves a scale that is 1 in all but a few channels.
    """
    for axis in range(off.ndim):
        others = tuple(other for other in range(off.ndim) if other != axis)
        touched = off.any(axis=others, keepdims=True)
        if np.count_nonzero(off) > 1 and off.sum() >= 0.5 * (touched & nonzero).sum():
            return True
    return False
