"""The sliding windows of convolutions and pooling, over the axes after batch and channel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from relaywatch.definitions.registry import Ints, Values, require


@dataclass(frozen=True)
class Windows:
    """The windows along one axis."""

    length: int  # of the axis, without padding
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        """How many elements the windows span, from the start of the padding."""
        return (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def positions(self) -> Values:
        """Return the index of each element of each window. It is negative in the first padding."""
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.size) * self.dilation

    def at(self, offset: int) -> slice:
        """Return the slice of the padded axis that holds one element of every window."""
        start = offset * self.dilation
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def per_axis(values: Ints, count: int) -> tuple[int, ...]:
    """Return one value for each axis, given that many or one for all."""
    require(len(values) in (1, count), f"{tuple(values)} on {count} axes")
    return tuple(values) * (count // len(values))


def both_sides(padding: Ints, count: int) -> list[tuple[int, int]]:
    """Return the padding before and after each axis. TVM lists all that comes before first."""
    if len(padding) != 2 * count:
        padding = per_axis(padding, count) * 2
    return list(zip(padding[:count], padding[count:], strict=True))


def windows_of(
    lengths: Ints,
    sizes: Ints,
    strides: Ints,
    dilation: Ints,
    padding: Ints,
    ceil_mode: bool = False,
    keeps_empty: bool = False,
) -> list[Windows]:
    """Return the windows along each axis.

    `ceil_mode` adds a window for the elements that are left over. A last window that then starts
    past the input is dropped, as in PyTorch and ONNX, unless `keeps_empty`.
    """
    rank, found = len(lengths), []
    settings = (per_axis(each, rank) for each in (sizes, strides, dilation))
    for length, size, stride, step, (before, after) in zip(
        lengths, *settings, both_sides(padding, rank), strict=True
    ):
        require(min(size, stride, step) > 0, "a window, stride or dilation below 1")
        require(min(before, after) >= 0, "negative padding")
        room = length + before + after - (size - 1) * step - 1
        count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and not keeps_empty and (count - 1) * stride >= length + before:
            count -= 1
        require(count > 0, "a window that is larger than the padded input")
        found.append(Windows(length, size, stride, step, before, after, count))
    return found


def padded(x: Values, windows: list[Windows], fill: Values = 0) -> Values:
    """Return `x` with as much padding as the windows reach, and itself if they need none."""
    widths = [(each.before, max(each.reach - each.before - each.length, 0)) for each in windows]
    if not np.any(widths):
        return x
    lengths = [each.length + sum(width) for each, width in zip(windows, widths, strict=True)]
    result = np.full((*x.shape[:2], *lengths), fill, x.dtype)
    result[inside(windows)] = x
    return result


def inside(windows: list[Windows]) -> tuple[Values, ...]:
    """Return the index of the input within the padded input."""
    return (..., *(slice(each.before, each.before + each.length) for each in windows))


def offsets(windows: list[Windows]) -> Iterator[tuple[Values, ...]]:
    """Yield, for each place in a window, the index of the padded input that has it for all."""
    for offset in np.ndindex(*(each.size for each in windows)):
        yield (..., *(each.at(place) for each, place in zip(windows, offset, strict=True)))
