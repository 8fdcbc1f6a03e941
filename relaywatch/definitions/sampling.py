"""Sampling an image at the points of a grid, as in PyTorch and ONNX.

A grid is (batch, coordinate, *space), with x first among the coordinates. That is how TVM's type
inference, `affine_grid` and the importers have it, though `grid_sample`'s docstring puts them last.
"""

from __future__ import annotations

import itertools

import numpy as np

from relaywatch.definitions.layouts import along, from_plain, to_plain
from relaywatch.definitions.open_results import (
    ROUNDINGS,
    leave_open,
    require_floats,
)
from relaywatch.definitions.pooling import plain_layout
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of
from relaywatch.definitions.resize import COORDINATE_ROUNDING, cubic_weights

_CUBIC_ALPHA = -0.75
_FARTHEST = 2**22  # beyond it float32 cannot tell pixels apart


def _folded(places: Values, length: int, padding_mode: str, align_corners: bool) -> Values:
    """Return coordinates moved into the image, unless it is padded with zeros."""
    if padding_mode == "zeros":
        return places
    low, span = (0, length - 1) if align_corners else (-0.5, length)
    if padding_mode == "reflection" and span:
        places = low + span - np.abs(np.abs(places - low) % (2 * span) - span)
    return np.clip(places, 0, length - 1)


def _taps(
    places: Values, length: int, method: str, padding_mode: str, align_corners: bool
) -> list[tuple[Values, Values]]:
    """Return the pixels along one axis that make up each sample, and their weights."""
    if method != "bicubic":
        places = _folded(places, length, padding_mode, align_corners)
    whole = np.floor(places)
    fraction = places - whole
    if method == "nearest":
        taps = [(np.rint(places), np.ones_like(places))]
    elif method == "bilinear":
        taps = [(whole, 1 - fraction), (whole + 1, fraction)]
    else:
        taps = [
            (_folded(whole + offset, length, padding_mode, align_corners), weight)
            for offset, weight in enumerate(cubic_weights(fraction, _CUBIC_ALPHA), -1)
        ]
    return [
        (np.clip(pixel, 0, length - 1).astype(np.int64), weight * ((pixel >= 0) & (pixel < length)))
        for pixel, weight in taps
    ]


@define(
    "relax.image.grid_sample",
    leaves_open="A coordinate within rounding of two nearest pixels, or not finite; "
    "data that is not finite",
)
def grid_sample(
    x: Values,
    grid: Values,
    *,
    method: str,
    layout: str,
    padding_mode: str,
    align_corners: bool,
    resolution: float,
) -> Values:
    """Return the image at each point of the grid, on which it spans -1 to 1."""
    require_floats(x, grid)
    require_one_of("method", method, "nearest", "bilinear", "bicubic")
    require_one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    plain = plain_layout(layout)
    x = to_plain(x, layout, plain)
    require(np.isfinite(x).all(), "data that is not finite")
    require(grid.shape[:2] == (len(x), x.ndim - 2), f"a grid of shape {grid.shape}")
    taps, is_open = [], np.zeros_like(grid[:, 0], bool)
    for points, length in zip(np.moveaxis(grid, 1, 0)[::-1], x.shape[2:], strict=True):
        places = (
            (points + 1) * (length - 1) / 2 if align_corners else ((points + 1) * length - 1) / 2
        )
        is_open |= ~(np.abs(places) < _FARTHEST)
        places = np.where(is_open, 0, places)
        taps.append(_taps(places, length, method, padding_mode, align_corners))
        if method == "nearest":
            slack = max(ROUNDINGS * resolution, COORDINATE_ROUNDING) * (np.abs(places) + length)
            is_open |= (
                np.abs(_folded(places, length, padding_mode, align_corners) % 1 - 0.5) < slack
            )
    pixels, batch = np.moveaxis(x, 1, -1), along(np.arange(len(x)), (0,), is_open.ndim)
    result: Values = 0
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        result = result + pixels[(batch, *indices)] * np.prod(weights, 0)[..., None]
    return from_plain(leave_open(np.moveaxis(result, -1, 1), is_open[:, None]), plain, layout)


@define("relax.image.affine_grid", leaves_open="Aligned corners on an axis of one pixel")
def affine_grid(matrices: Values, size: Ints, *, align_corners: bool = True) -> Values:
    """Return an even grid from -1 to 1, transformed by each matrix."""
    require_floats(matrices)
    require(min(size) > 1 or not align_corners, "aligned corners on an axis of one pixel")
    steps = [np.arange(length, dtype=matrices.dtype) for length in size]
    axes = [
        2 * each / (len(each) - 1) - 1 if align_corners else (2 * each + 1) / len(each) - 1
        for each in steps
    ]
    points = np.meshgrid(*axes, indexing="ij")[::-1]
    return np.tensordot(matrices, np.stack([*points, np.ones_like(points[0])]), 1)
