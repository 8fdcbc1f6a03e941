"""Convolutions and transposed convolutions, in one to three dimensions, through BLAS."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relaywatch.definitions.layouts import from_plain, spatial_axes, to_plain
from relaywatch.definitions.linear_algebra import sum_of_products
from relaywatch.definitions.open_results import OVERFLOW
from relaywatch.definitions.registry import Ints, Values, define, require
from relaywatch.definitions.windows import (
    Windows,
    both_sides,
    inside,
    offsets,
    padded,
    per_axis,
    windows_of,
)

_ELEMENTS_AT_ONCE = 1 << 20  # of the matrix of windows, which is many times the input's size


def _letters(data_layout: str) -> str:
    return spatial_axes(sum(letter.isupper() for letter in data_layout) - 2)


@define("relax.nn.conv1d", "relax.nn.conv2d", "relax.nn.conv3d", leaves_open=OVERFLOW)
def conv(
    data: Values,
    weight: Values,
    *,
    strides: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str | None = None,
    out_dtype: str | None = None,
    working: str,
) -> Values:
    """Return the cross-correlation of the zero-padded data with the weight."""
    space = _letters(data_layout)
    data = to_plain(data, data_layout, "NC" + space)
    weight = to_plain(weight, kernel_layout, "OI" + space)
    require(
        data.shape[1] == weight.shape[1] * groups and len(weight) % groups == 0,
        "channels that do not match the weight and the groups",
    )
    windows = windows_of(data.shape[2:], weight.shape[2:], strides, dilation, padding)
    result = sum_of_products(_correlation(windows, groups), data, weight, out_dtype, working)
    return from_plain(result, "NC" + space, out_layout or data_layout)


def _correlation(windows: list[Windows], groups: int) -> Callable[[Values, Values], Values]:
    def correlate(data: Values, weight: Values) -> Values:
        rank, counts = len(windows), [each.count for each in windows]
        spans = [(each.size - 1) * each.dilation + 1 for each in windows]
        slide: Values = sliding_window_view
        view = slide(padded(data, windows), spans, range(2, 2 + rank))
        starts = (each.at(0) for each in windows)
        view = view[(..., *starts, *(slice(None, None, each.dilation) for each in windows))]
        view = np.moveaxis(view, range(-rank, 0), range(2, 2 + rank))  # batch, channel, in, across
        terms, outputs = math.prod(weight.shape[1:]), len(weight) // groups
        matrix = weight.reshape(groups, outputs, terms)
        result = np.empty((len(data), len(weight), *counts), data.dtype)
        row = math.prod(counts[1:])
        rows = max(_ELEMENTS_AT_ONCE // max(groups * terms * row, 1), 1)
        for sample in range(len(data)):
            for start in range(0, counts[0], rows):
                part = slice(start, start + rows)
                target = result[sample, :, part]
                columns = view[(sample, *[slice(None)] * (1 + rank), part)]
                columns = columns.reshape(groups, terms, target.shape[1] * row)
                target[...] = (matrix @ np.ascontiguousarray(columns)).reshape(target.shape)
        return result

    return correlate


@define(
    "relax.nn.conv1d_transpose",
    "relax.nn.conv2d_transpose",
    "relax.nn.conv3d_transpose",
    leaves_open="Signed overflow; a weight that is not finite, and with dilation, such data",
)
def conv_transpose(
    data: Values,
    weight: Values,
    *,
    strides: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str | None = None,
    out_dtype: str | None = None,
    working: str,
) -> Values:
    """Return the gradient of a convolution with respect to its data."""
    space = _letters(data_layout)
    data = to_plain(data, data_layout, "NC" + space)
    weight = to_plain(weight, kernel_layout, "IO" + space)
    require(
        data.shape[1] == len(weight) and len(weight) % groups == 0,
        "channels that do not match the weight and the groups",
    )
    require(np.isfinite(weight).all(), "a weight that is not finite")
    require(max(dilation) == 1 or np.isfinite(data).all(), "dilation of data that is not finite")
    rank, windows = len(space), []
    settings = (per_axis(each, rank) for each in (strides, dilation, output_padding))
    for count, size, stride, step, extra, (before, after) in zip(
        data.shape[2:], weight.shape[2:], *settings, both_sides(padding, rank), strict=True
    ):
        require(min(before, after, extra) >= 0, "negative padding")
        length = (count - 1) * stride + (size - 1) * step + 1 - before - after + extra
        windows.append(Windows(length, size, stride, step, before, after, count))
    result = sum_of_products(_spreading(windows, groups), data, weight, out_dtype, working)
    return from_plain(result, "NC" + space, out_layout or data_layout)


def _spreading(windows: list[Windows], groups: int) -> Callable[[Values, Values], Values]:
    def spread(data: Values, weight: Values) -> Values:
        batch, inputs, outputs = len(data), len(weight) // groups, weight.shape[1]
        lengths = [max(each.reach, each.before + each.length) for each in windows]
        result = np.zeros((batch, groups * outputs, *lengths), data.dtype)
        columns = data.reshape(batch, groups, inputs, math.prod(data.shape[2:]))
        matrices = weight.reshape(groups, inputs, outputs, -1).transpose(3, 0, 2, 1)
        for matrix, offset in zip(matrices, offsets(windows), strict=True):
            target = result[offset]
            target += (np.ascontiguousarray(matrix) @ columns).reshape(target.shape)
        return result[inside(windows)]

    return spread
