"""Describes in words where a tensor's wrong elements lie."""

from __future__ import annotations

import numpy as np

from relaywatch.data.tensors import Array

# A pattern is reported only if the chance that random errors would form it is below this.
_CHANCE = 0.01


def locate(wrong: Array) -> str | None:
    """Return a phrase such as "only batch index 1" for a mask, or None if it has no pattern."""
    count = int(np.count_nonzero(wrong))
    if count in (0, wrong.size):
        return None
    if count == 1:
        return f"only at {[int(i) for i in np.argwhere(wrong)[0]]}"
    phrases = [_along(wrong, axis, count) for axis in range(wrong.ndim)]
    if any(phrases):
        return "only " + ", ".join(phrase for phrase in phrases if phrase)
    inside = wrong[..., 1:-1, 1:-1] if wrong.ndim >= 2 else wrong
    if not inside.any() and (1 - inside.size / wrong.size) ** count < _CHANCE:
        return "only the border"
    return None


def _along(wrong: Array, axis: int, count: int) -> str | None:
    length = wrong.shape[axis]
    others = tuple(other for other in range(wrong.ndim) if other != axis)
    hit = [int(i) for i in np.flatnonzero(wrong.any(axis=others))]
    fills_its_slices = count == len(hit) * wrong.size // length
    if len(hit) == length or not (fills_its_slices or (len(hit) / length) ** count < _CHANCE):
        return None
    noun, plural = _nouns(wrong.ndim, axis)
    if len(hit) == 1:
        ends = {0: "first", length - 1: "last"}
        if hit[0] in ends and noun in ("row", "column", "element"):
            return f"the {ends[hit[0]]} {noun}"
        return f"{noun} {hit[0]}"
    if len(hit) <= 3:
        return f"{plural} {', '.join(map(str, hit[:-1]))} and {hit[-1]}"
    strides = set(np.diff(hit).tolist())
    if len(strides) > 1:
        return None
    stride = strides.pop()
    return f"{plural} {hit[0]} to {hit[-1]}" + ("" if stride == 1 else f" in steps of {stride}")


def _nouns(rank: int, axis: int) -> tuple[str, str]:
    if rank == 1:
        return "element", "elements"
    if axis == 0:
        return "batch index", "batch indices"
    if axis == rank - 1:
        return "column", "columns"
    if axis == rank - 2:
        return "row", "rows"
    return f"axis {axis} index", f"axis {axis} indices"
