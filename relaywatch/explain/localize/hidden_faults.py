"""Faults in an inner tensor that later layers dilute to the size of a rounding error.

A correct rewrite may change inner tensors too, so only two patterns count, neither of which one
makes: a few elements that are far off, and an error that nothing downstream ever takes back.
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
from relaywatch.explain.localize.matching import Flow, Matcher, Trace
from relaywatch.judge.distance import Distance, distance, scaled_errors

_PRICKED_SHARE = 0.005
_PRICK_MARGIN = 500  # times the worst rounding error
_ERROR_MARGIN = 5  # times the typical one
# Undoing a rescaling brings an error back to rounding in one step; dilution is gradual.
_TAKEN_BACK = 20
_UNRELATED = 0.05
_JUMPS = ("round", "floor", "ceil", "sign", "arg", "topk", "sort", "quantize", "less", "greater")


@dataclass(frozen=True)
class _Twin:
    """The most similar tensor of the earlier run. `want` is in the later run's layout."""

    flow: Flow
    want: Array
    gap: Distance


class HiddenFaults:
    def __init__(self, before: Sequence[Event], after: Sequence[Event], rounding: Distance) -> None:
        self._old, self._new, self._rounding = Trace(before), Trace(after), rounding
        matcher = Matcher(self._old, rounding)
        known = {flow.tensor.blob: flow for flow in self._old.flows}
        self._same = {flow for flow in self._new.flows if flow.tensor.blob in known}
        self._twins = {
            flow: twin
            for flow in self._new.flows
            if flow.event and flow not in self._same and (twin := _twin(flow, matcher, rounding))
        }
        self._kept = {known[flow.tensor.blob] for flow in self._same}
        self._kept |= {t.flow for t in self._twins.values() if t.gap <= rounding * _ERROR_MARGIN}

    def sparse_error(self) -> Divergence | None:
        """An operator whose result is as before, but for a few elements that are far off."""
        for flow, twin in self._twins.items():
            if twin.flow.op == flow.op and twin.flow not in self._kept and self._is_pricked(flow):
                # The fault may be a new operator, just before the first one that has a twin.
                return self._divergence(next(filter(self._is_pricked, flow.sources), flow))
        return None

    def _is_pricked(self, flow: Flow) -> bool:
        twin = self._twins.get(flow)
        if twin is None or twin.gap.worst <= self._rounding.worst * _PRICK_MARGIN:
            return False
        off = scaled_errors(flow.tensor.array, twin.want) > self._rounding.worst * _ERROR_MARGIN
        is_few = np.count_nonzero(off) <= _PRICKED_SHARE * np.count_nonzero(twin.want)
        return bool(is_few) and not _is_whole_channels(off, twin.want != 0)

    def lasting_error(
        self, outputs: Sequence[Tensor], rounded_before: Sequence[Event] = ()
    ) -> Divergence | None:
        """`rounded_before` is the earlier run in its own precision, if these two are widened."""
        rounded = [tensor for event in rounded_before for tensor in event.outputs]
        computed = [flow for flow in self._old.flows if flow.event is not None]
        narrow = dict(zip(computed, rounded, strict=True)) if len(rounded) == len(computed) else {}
        tainted: dict[Flow, tuple[float, Flow]] = {}  # the error's size, and where it began
        for flow in self._new.flows:
            inherited = [tainted[source] for source in flow.sources if source in tainted]
            twin = self._twins.get(flow)
            if twin is None:
                if inherited and flow not in self._same:
                    tainted[flow] = inherited[0]
            elif lasting := [start for size, start in inherited if self._lasts(size, flow)]:
                tainted[flow] = (twin.gap.typical, min(lasting, key=lambda start: start.position))
            elif not inherited and self._is_off(twin, narrow.get(twin.flow)):
                tainted[flow] = (twin.gap.typical, flow)
        reached = [tainted[flow][1] for flow in map(self._new.flow_of, outputs) if flow in tainted]
        return self._divergence(reached[0]) if reached else None

    def _lasts(self, size: float, flow: Flow) -> bool:
        """Only an operator that the step changed, or one that normalises, can take it back."""
        twin = self._twins[flow]
        constants = [[s.tensor for s in f.sources if s.event is None] for f in (flow, twin.flow)]
        is_unchanged = flow.op == twin.flow.op and constants[0] == constants[1]
        normalises = any(word in (flow.op or "") for word in ("norm", "softmax", "divide"))
        return (is_unchanged and not normalises) or twin.gap.typical * _TAKEN_BACK > size

    def _is_off(self, twin: _Twin, rounded: Tensor | None) -> bool:
        if twin.gap.typical <= self._rounding.typical * _ERROR_MARGIN:
            return False
        exact = twin.flow.tensor
        if rounded is None or rounded.shape != exact.shape:
            return True
        return twin.gap.typical > distance(rounded.array, exact.array).typical * _TAKEN_BACK

    def _divergence(self, flow: Flow) -> Divergence:
        assert flow.event is not None
        return Divergence(flow.event.site, flow.tensor.array, self._twins[flow].want)


def _twin(flow: Flow, earlier: Matcher, rounding: Distance) -> _Twin | None:
    best, got = None, flow.tensor.array
    for other in earlier.lookalikes(flow.tensor):
        want = align(other.tensor.array, got).apply(other.tensor.array, got.shape)
        gap = distance(got, want)
        if gap.typical < (_UNRELATED if best is None else best.gap.typical):
            best = _Twin(other, want, gap)
            if gap <= rounding:
                break
    return best


def has_discontinuous_op(events: Sequence[Event]) -> bool:
    """Whether some operator can turn a rounding error into a whole step."""
    for event in events:
        is_discrete = not all(is_float(tensor.dtype) for tensor in event.outputs)
        reads_floats = any(is_float(tensor.dtype) for tensor in event.inputs)
        if reads_floats and (is_discrete or any(jump in event.site.op for jump in _JUMPS)):
            return True
    return False


def _is_whole_channels(off: Array, nonzero: Array) -> bool:
    """As when a pass moves a scale that is 1 in all but a few channels."""
    for axis in range(off.ndim):
        others = tuple(other for other in range(off.ndim) if other != axis)
        touched = off.any(axis=others, keepdims=True)
        if np.count_nonzero(off) > 1 and off.sum() >= 0.5 * (touched & nonzero).sum():
            return True
    return False
