"""Pooling over regions of interest. A region is (image, x1, y1, x2, y2)."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from relaywatch.definitions.layouts import from_plain, to_plain
from relaywatch.definitions.open_results import ROUNDINGS, leave_open, require_floats
from relaywatch.definitions.registry import Ints, Values, define, require, require_one_of
from relaywatch.definitions.resize import COORDINATE_ROUNDING

_MOST_SAMPLES = 1 << 12  # along one axis of a region


def _regions(x: Values, rois: Values, scale: float) -> Iterator[tuple[int, Values, Values]]:
    """Yield each valid region's number, its image, and its start and end along y and along x."""
    require_floats(x, rois)
    require(np.isfinite(x).all(), "data that is not finite")
    for number, (image, x1, y1, x2, y2) in enumerate(rois):
        bounds = np.array([[y1, y2], [x1, x2]]) * scale
        if image in range(len(x)) and (np.abs(bounds) < _MOST_SAMPLES * 16).all():
            yield number, x[int(image)], bounds


def _sample_weights(
    bounds: Values, length: int, bins: int, samples: int, aligned: bool, rounding: float
) -> tuple[Values, Values]:
    """Return the weight of each pixel in each sample of each bin, and which bins are open."""
    start, end = bounds
    extent = end - start if aligned else max(end - start, bounds.dtype.type(1))
    step, slack = extent / bins, rounding * (abs(start) + abs(end) + 1)
    is_open = extent <= 0
    if samples <= 0:
        samples = max(math.ceil(step), 1)
        is_exact = extent == round(extent) and (start == round(start) or extent == 1)
        is_open |= abs(step - round(step)) <= slack and not is_exact
    require(samples * bins <= _MOST_SAMPLES, "a region that is far larger than any image")
    offsets = (np.arange(samples, dtype=bounds.dtype) + 0.5) / samples
    places = start + (np.arange(bins, dtype=bounds.dtype)[:, None] + offsets) * step
    # A sample counts as zero from one pixel outside the image.
    past = np.maximum(-1 - places, places - length)
    distances = np.clip(places, 0, length - 1)[..., None] - np.arange(length, dtype=bounds.dtype)
    weights = np.maximum(1 - np.abs(distances), 0) * (past <= 0)[..., None]
    return weights, is_open | (np.abs(past) <= slack).any(1)


@define(
    "relax.vision.roi_align",
    leaves_open="The max mode; an empty region; an image out of range; "
    "a sample, or a count of samples, within rounding of a limit",
)
def roi_align(
    x: Values,
    rois: Values,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int,
    aligned: bool = False,
    layout: str,
    mode: str,
    resolution: float,
) -> Values:
    """Return the mean of bilinear samples in each bin of each region.

    `aligned` only lets a region be smaller than a pixel. Importers subtract the half pixel.
    """
    # ONNX takes the largest weighted pixel, and Detectron the largest sample.
    require_one_of("mode", mode, "avg")
    x = to_plain(x, layout, "NCHW")
    rounding = max(ROUNDINGS * resolution, COORDINATE_ROUNDING)
    result = np.full((len(rois), x.shape[1], *pooled_size), np.nan, x.dtype)
    for number, image, bounds in _regions(x, rois, spatial_scale):
        (rows, open_rows), (columns, open_columns) = (
            _sample_weights(*axis, sample_ratio, aligned, rounding)
            for axis in zip(bounds, x.shape[2:], pooled_size, strict=True)
        )
        means = rows.mean(1) @ image @ columns.mean(1).T
        result[number] = np.where(open_rows[:, None] | open_columns, np.nan, means)
    return from_plain(leave_open(result, np.isnan(result)), "NCHW", layout)


def _bins(bounds: Values, count: int, slack: float) -> list[slice]:
    """Return the pixels of each bin. `slack` widens it, as rounding may, if the step is inexact."""
    start, end = (round(float(each)) for each in bounds)
    extent = max(end - start + 1, 1)
    edges = np.arange(count + 1) * extent / count
    if (count // math.gcd(extent, count)).bit_count() == 1:
        slack = 0
    firsts, lasts = np.floor(edges[:-1] * (1 - slack)), np.ceil(edges[1:] * (1 + slack))
    return [
        slice(max(int(first) + start, 0), max(int(last) + start, 0))
        for first, last in zip(firsts, lasts, strict=True)
    ]


def _maxima(image: Values, rows: list[slice], columns: list[slice]) -> Values:
    bands = np.stack([image[:, each].max(1, initial=-np.inf) for each in rows], 1)
    maxima = np.stack([bands[..., each].max(2, initial=-np.inf) for each in columns], 2)
    return np.where(maxima == -np.inf, 0, maxima)


@define(
    "relax.vision.roi_pool",
    leaves_open="An image out of range; a corner or a bin's edge within rounding of two pixels",
)
def roi_pool(
    x: Values,
    rois: Values,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    layout: str,
    resolution: float,
) -> Values:
    """Return the largest pixel in each bin of each region, and 0 for a bin outside the image."""
    x = to_plain(x, layout, "NCHW")
    rounding = max(ROUNDINGS * resolution, COORDINATE_ROUNDING)
    result = np.full((len(rois), x.shape[1], *pooled_size), np.nan, x.dtype)
    for number, image, bounds in _regions(x, rois, spatial_scale):
        if (np.abs(bounds % 1 - 0.5) > rounding * np.abs(bounds)).all():
            exact, wide = (
                _maxima(image, *map(_bins, bounds, pooled_size, (slack, slack)))
                for slack in (0, rounding)
            )
            result[number] = np.where(exact == wide, exact, np.nan)
    return from_plain(leave_open(result, np.isnan(result)), "NCHW", layout)
