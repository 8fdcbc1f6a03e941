"""A few badly wrong elements in an inner tensor, which pooling can dilute to rounding size."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relaywatch.data.graph import Event
from relaywatch.data.tensors import Array
from relaywatch.explain.first_wrong import Divergence
from relaywatch.explain.matching import Flow, Matcher, Trace
from relaywatch.judge.distance import Distance, scaled_errors

_LARGEST_SHARE = 0.005
_GROSS_ERROR = 1e-3


def find_pinprick(
    before: Sequence[Event], after: Sequence[Event], tolerance: Distance
) -> Divergence | None:
    """An operator whose result is the same as before, but for a few elements that are far off.

    No correct rewrite does that, apart from one that rescales a few whole channels.
    """
    old, new = Trace(before), Trace(after)
    in_old, in_new = Matcher(old, tolerance), Matcher(new, tolerance)
    for flow in new.flows:
        if flow.event is None or in_old.match(flow.tensor) is not None:
            continue
        for twin in in_old.lookalikes(flow.tensor):
            is_lost = twin.op == flow.op and in_new.match(twin.tensor) is None
            if is_lost and _is_pricked(flow, twin, tolerance):
                flow, twin = _origin(flow, twin, in_old, tolerance)
                assert flow.event is not None
                return Divergence(flow.event.site, flow.tensor.array, twin.tensor.array)
    return None


def _origin(flow: Flow, twin: Flow, in_old: Matcher, tolerance: Distance) -> tuple[Flow, Flow]:
    """The fault may be a new operator, just before the first one that has a twin."""
    for new, old in zip(flow.sources, twin.sources, strict=False):
        if new.event and in_old.match(new.tensor) is None and _is_pricked(new, old, tolerance):
            return new, old
    return flow, twin


def _is_pricked(flow: Flow, twin: Flow, tolerance: Distance) -> bool:
    if flow.tensor.shape != twin.tensor.shape:
        return False
    want = twin.tensor.array
    errors = scaled_errors(flow.tensor.array, want)
    off = errors > tolerance.worst
    return (
        errors.max(initial=0.0) > max(_GROSS_ERROR, 100 * tolerance.worst)
        and np.count_nonzero(off) <= _LARGEST_SHARE * np.count_nonzero(want)
        and not _is_whole_channels(off, want != 0)
    )


def _is_whole_channels(off: Array, nonzero: Array) -> bool:
    for axis in range(off.ndim):
        others = tuple(other for other in range(off.ndim) if other != axis)
        touched = off.any(axis=others, keepdims=True)
        if np.count_nonzero(off) > 1 and off.sum() >= 0.5 * (touched & nonzero).sum():
            return True
    return False
