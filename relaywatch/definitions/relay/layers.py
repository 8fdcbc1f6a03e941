"""Relay's convolutions, pooling, norms and resizing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relaywatch.definitions import convolution, norms, pooling, resize
from relaywatch.definitions.layouts import from_plain, positive_axes, to_plain
from relaywatch.definitions.open_results import has_floats, leave_open, require_floats
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of
from relaywatch.definitions.relay.aliases import define_like, like
from relaywatch.definitions.windows import per_axis

_RANKS = (1, 2, 3)
_ROUNDING = "A window with nothing to count. For integers, a mean that is not whole, or overflow"


def plain_weight(weight: Values, kernel_layout: str, groups: int, inputs: int) -> Values:
    """Return a convolution's weight as `OIHW`. A depthwise one may have its multiplier as `I`."""
    letters = "OI" + pooling.plain_layout(kernel_layout)[2:]
    weight = to_plain(weight, kernel_layout, letters)
    is_depthwise = 1 < groups == inputs == len(weight)
    return weight.reshape(-1, 1, *weight.shape[2:]) if is_depthwise else weight


@like("nn.conv2d", *(f"nn.conv{rank}d" for rank in _RANKS))
def conv(
    data: Values,
    weight: Values,
    *,
    channels: object,
    kernel_size: object,
    kernel_layout: str,
    working: str,
    **attributes: Any,
) -> Values:
    """Return a convolution. `channels` and `kernel_size` only repeat the weight's shape."""
    layout = attributes["data_layout"]
    plain = pooling.plain_layout(layout)
    inputs = to_plain(data, layout, plain).shape[1]
    weight = plain_weight(weight, kernel_layout, attributes["groups"], inputs)
    letters = "OI" + plain[2:]
    return convolution.conv(data, weight, kernel_layout=letters, working=working, **attributes)


@like("nn.conv2d_transpose", *(f"nn.conv{rank}d_transpose" for rank in _RANKS))
def _conv_transpose(
    data: Values,
    weight: Values,
    *,
    channels: object,
    kernel_size: object,
    working: str,
    **attributes: Any,
) -> Values:
    # Relay has exchanged the meanings of I and O, at a different version for each rank.
    layout = attributes["kernel_layout"]
    is_square = len({weight.shape[layout.index(letter)] for letter in "IO"}) == 1
    is_clear = layout.startswith("IO") or (not is_square and attributes["groups"] == 1)
    require(is_clear, f"as many outputs as inputs, or groups, in the layout {layout}")
    return convolution.conv_transpose(data, weight, working=working, **attributes)


def _whole_means(mean: Callable[..., Values], data: Values, **attributes: Any) -> Values:
    """Apply a pooling, whose docstring does not say how it rounds integers."""
    result = mean(data, **attributes)
    if has_floats(data):
        return result
    exact = np.ma.getdata(mean(data.astype(np.float64), **attributes))
    return leave_open(result, exact != np.rint(exact))


def _pool(function: Callable[..., Values], data: Values, **attributes: Any) -> Values:
    return pooling.pool(function, data, keeps_empty=True, **attributes)


def _adaptive_max_pool(
    data: Values, *, output_size: Ints | None, layout: str, out_layout: str = ""
) -> Values:
    plain = pooling.plain_layout(layout)
    data = to_plain(data, layout, plain)
    lengths = data.shape[2:]
    counts = per_axis(output_size or lengths, len(lengths))
    result = pooling.over_bins(np.max, data, list(map(pooling.adaptive_bins, lengths, counts)))
    return from_plain(leave_open(result, result == -np.inf), plain, out_layout or layout)


_adaptive_avg_pool = partial(_whole_means, pooling.adaptive_avg_pool)
for _rank in _RANKS:
    define_like("nn.max_pool2d", f"nn.max_pool{_rank}d", function=partial(_pool, pooling.maximum))
    define(f"nn.avg_pool{_rank}d", leaves_open=_ROUNDING)(
        partial(_whole_means, partial(_pool, pooling.mean))
    )
    define_like("max", f"nn.adaptive_max_pool{_rank}d", function=_adaptive_max_pool)
    define(f"nn.adaptive_avg_pool{_rank}d", leaves_open=_ROUNDING)(_adaptive_avg_pool)
define_like("max", "nn.global_max_pool2d", function=partial(_adaptive_max_pool, output_size=(1,)))
define("nn.global_avg_pool2d", leaves_open=_ROUNDING)(partial(_adaptive_avg_pool, output_size=(1,)))


@define("nn.batch_norm", leaves_open="The new moving mean and variance")
def _batch_norm(*tensors: Values, axis: int, epsilon: float, center: bool, scale: bool) -> Values:
    result, *moving = norms.batch_norm(
        *tensors, axis=axis, epsilon=epsilon, center=center, scale=scale
    )
    return result, *(leave_open(each, True) for each in moving)


@define("nn.layer_norm")
def _layer_norm(*tensors: Values, axis: int, **attributes: Any) -> Values:
    return norms.layer_norm(*tensors, axes=(axis,), **attributes)


def _within_a_sample(
    norm: Callable[..., Values], x: Values, *affine: Values, axis: int, **attributes: Any
) -> Values:
    (channel,) = positive_axes((axis,), x.ndim)
    require(channel, "channels on the batch axis")
    axes = [each for each in range(1, x.ndim) if each != channel]
    return norm(x, *affine, channel_axis=channel, axes=axes, **attributes)


define("nn.instance_norm")(partial(_within_a_sample, norms.instance_norm))


@define("nn.group_norm", leaves_open="Channels on another axis than the second")
def _group_norm(x: Values, *affine: Values, axis: int, **attributes: Any) -> Values:
    require(positive_axes((axis,), x.ndim) == (1,), "channels on another axis than the second")
    return _within_a_sample(norms.group_norm, x, *affine, axis=axis, **attributes)


@define("nn.l2_normalize", leaves_open="No axes")
def _l2_normalize(x: Values, *, eps: float, axis: Ints | None) -> Values:
    require_floats(x)
    require(axis, "no axes")
    squares = np.square(x).sum(positive_axes(axis or (), x.ndim), keepdims=True)
    return x / np.sqrt(np.maximum(squares, eps))


@define("nn.lrn", leaves_open="An even size; a region within one channel")
def _lrn(
    x: Values,
    *,
    size: int,
    axis: int,
    bias: float,
    alpha: float,
    beta: float,
    norm_region: str = "ACROSS_CHANNELS",
) -> Values:
    require_floats(x)
    require_one_of("norm_region", norm_region, "ACROSS_CHANNELS")
    require(size % 2, "an even size, which has no centre")
    squares = np.square(np.moveaxis(x, axis, -1))
    squares = np.pad(squares, [(0, 0)] * (x.ndim - 1) + [(size // 2, size // 2)])
    sums = np.moveaxis(sliding_window_view(squares, size, -1).sum(-1), -1, axis)
    return x / (bias + alpha * sums / size) ** beta


@like("image.resize2d", *(f"image.resize{rank}d" for rank in _RANKS))
def _resize(x: Values, *, size: Ints, out_dtype: str, working: str, **attributes: Any) -> Values:
    return resize.resize(x, size, out_dtype=out_dtype or None, working=working, **attributes)


@define(
    "nn.upsampling",
    leaves_open="All but the nearest pixel at a whole scale, and bilinear with aligned corners",
)
def _upsampling(
    x: Values,
    *,
    scale_h: float,
    scale_w: float,
    layout: str,
    method: str,
    align_corners: bool,
    working: str,
) -> Values:
    # The docstring does not say where the pixels' centres are, and only these do not depend on it.
    require(scale_h == int(scale_h) and scale_w == int(scale_w), "a scale that is not whole")
    require_one_of("method", method, "bilinear" if align_corners else "nearest_neighbor")
    x = to_plain(x, layout, "NCHW")
    if not align_corners:
        return from_plain(x.repeat(int(scale_h), 2).repeat(int(scale_w), 3), "NCHW", layout)
    result = resize.resize(
        x,
        (x.shape[2] * int(scale_h), x.shape[3] * int(scale_w)),
        roi=(),
        layout="NCHW",
        method="linear",
        coordinate_transformation_mode="align_corners",
        rounding_method="",
        cubic_alpha=0,
        cubic_exclude=0,
        extrapolation_value=0,
        working=working,
    )
    return from_plain(result, "NCHW", layout)
