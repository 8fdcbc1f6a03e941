"""Max, average and adaptive pooling in one to three dimensions, and their gradients."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from relaywatch.definitions.layouts import from_plain, spatial_axes, to_plain
from relaywatch.definitions.open_results import has_floats, leave_open, require_floats
from relaywatch.definitions.reductions import INTEGER_MEAN, average
from relaywatch.definitions.registry import Ints, Values, define
from relaywatch.definitions.windows import Windows, inside, offsets, padded, per_axis, windows_of

_RANKS = (1, 2, 3)


def plain_layout(layout: str) -> str:
    """Return `NCW`, `NCHW` or `NCDHW`, whichever has the axes of `layout`."""
    return "NC" + spatial_axes(sum(letter.isupper() for letter in layout) - 2)


def pool(
    function: Callable[..., Values],
    data: Values,
    *gradient: Values,
    pool_size: Ints,
    strides: Ints,
    dilation: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool = False,
    layout: str,
    out_layout: str | None = None,
    keeps_empty: bool = False,
) -> Values:
    """Apply `maximum` or `mean` to each window, or with the result's gradient, their gradients."""
    plain, out_layout = plain_layout(layout), out_layout or layout
    data = to_plain(data, layout, plain)
    windows = windows_of(
        data.shape[2:], pool_size, strides, dilation, padding, ceil_mode, keeps_empty
    )
    gradients = (to_plain(each, out_layout, plain) for each in gradient)
    result = function(data, windows, count_include_pad, *gradients)
    return from_plain(result, plain, layout if gradient else out_layout)


def _counts(windows: list[Windows], with_padding: bool) -> Values:
    """Return how many elements each window has. What `ceil_mode` adds is never counted."""
    counts = []
    for each in windows:
        before, after = (each.before, each.after) if with_padding else (0, 0)
        positions = each.positions()
        counts.append(((positions >= -before) & (positions < each.length + after)).sum(1))
    return reduce(np.multiply.outer, counts)


def _combined(function: Values, data: Values, windows: list[Windows], fill: Values) -> Values:
    data = padded(data, windows, fill)
    first, *others = offsets(windows)
    result = data[first].copy()
    for offset in others:
        function(result, data[offset], out=result)
    return result


def maximum(data: Values, windows: list[Windows], _: bool) -> Values:
    """Return the largest element of each window. Padding is not an element."""
    lowest = -np.inf if has_floats(data) else np.iinfo(data.dtype).min
    result = _combined(np.maximum, data, windows, lowest)
    return leave_open(result, (_counts(windows, False) == 0) | (result == -np.inf))


def mean(data: Values, windows: list[Windows], count_include_pad: bool) -> Values:
    """Return the mean of each window."""
    counts = _counts(windows, count_include_pad)
    return average(lambda x: _combined(np.add, x, windows, 0), data, counts)


def _maximum_gradient(data: Values, windows: list[Windows], _: bool, gradient: Values) -> Values:
    require_floats(data)
    largest = _combined(np.maximum, data, windows, -np.inf)
    data = padded(data, windows, -np.inf)
    holders = sum(data[offset] == largest for offset in offsets(windows))
    result, is_open = np.zeros_like(data), np.zeros(data.shape, bool)
    for offset in offsets(windows):
        holds = data[offset] == largest
        result[offset] += np.where(holds, gradient, 0)
        is_open[offset] |= (holds & (holders > 1)) | ~np.isfinite(largest)
    return leave_open(result[inside(windows)], is_open[inside(windows)])


def _mean_gradient(
    data: Values, windows: list[Windows], count_include_pad: bool, gradient: Values
) -> Values:
    require_floats(data)
    share = gradient / _counts(windows, count_include_pad).astype(data.dtype)
    result = padded(np.zeros_like(data), windows)
    for offset in offsets(windows):
        result[offset] += share
    return result[inside(windows)]


def _backward(function: Callable[..., Values]) -> Callable[..., Values]:
    return lambda gradient, data, **attributes: pool(function, data, gradient, **attributes)


define(
    *(f"relax.nn.max_pool{rank}d" for rank in _RANKS),
    leaves_open="A window that holds only padding or -inf",
)(partial(pool, maximum))
define(
    *(f"relax.nn.avg_pool{rank}d" for rank in _RANKS),
    leaves_open=f"A window with nothing to count. {INTEGER_MEAN}",
)(partial(pool, mean))
define(
    "relax.grad.max_pool2d_backward",
    leaves_open="Which of equal maxima gets the gradient",
    only_ties=True,
)(_backward(_maximum_gradient))
define("relax.grad.avg_pool2d_backward")(_backward(_mean_gradient))


def adaptive_bins(length: int, count: int) -> list[slice]:
    """Return the windows that divide an axis into `count`. They overlap unless it divides."""
    return [slice(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]


def over_bins(function: Callable[..., Values], data: Values, bins: list[list[slice]]) -> Values:
    """Reduce the windows of each axis after batch and channel, by `np.sum` or `np.max`."""
    for axis, parts in enumerate(bins, 2):
        before = (slice(None),) * axis
        data = np.stack([function(data[(*before, part)], axis) for part in parts], axis)
    return data


@define(*(f"relax.nn.adaptive_avg_pool{rank}d" for rank in _RANKS), leaves_open=INTEGER_MEAN)
def adaptive_avg_pool(
    data: Values, *, output_size: Ints | None, layout: str, out_layout: str | None = None
) -> Values:
    """Return the means of windows that are chosen to give `output_size`, as in PyTorch."""
    plain = plain_layout(layout)
    data = to_plain(data, layout, plain)
    lengths = data.shape[2:]
    bins = list(map(adaptive_bins, lengths, per_axis(output_size or lengths, len(lengths))))
    sizes = [np.array([part.stop - part.start for part in parts]) for parts in bins]
    result = average(lambda x: over_bins(np.sum, x, bins), data, reduce(np.multiply.outer, sizes))
    return from_plain(result, plain, out_layout or layout)
