"""Casts, quantization and dequantization."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.definitions.layouts import along
from relaywatch.definitions.open_results import (
    has_floats,
    is_near_integer,
    leave_open,
    require_floats,
)
from relaywatch.definitions.registry import Values, define, require

OUT_OF_RANGE = "A float outside the range of an integer or float8 type"


@define("relax.astype", "relax.wrap_param", leaves_open=OUT_OF_RANGE, converts=False)
def cast(x: Values, *, dtype: str, working: str) -> Values:
    """Return `x` as another type. Floats lose their fraction, and integers their high bits."""
    x, kind = np.asarray(x), numpy_dtype(dtype)
    if is_float(dtype):
        x = x.astype(working, copy=False)
        if kind.itemsize > 1:
            return x
        return leave_open(x, np.abs(x) > float(ml_dtypes.finfo(kind).max))
    if not has_floats(x):
        return x.astype(kind, copy=False)
    x = x.astype(np.float64)
    if kind.kind == "b":
        return x != 0
    limits, whole = np.iinfo(kind), np.trunc(x)
    fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
    return leave_open(np.where(fits, whole, 0).astype(kind), ~fits)


def per_channel(values: Values, axis: int, x: Values) -> Values:
    """Return a scale or a zero point, which is one value or one for each channel, lined up."""
    return np.reshape(values, ()) if np.size(values) == 1 else along(values, (axis,), x.ndim)


def _clamped(x: Values, dtype: str) -> Values:
    largest = float(ml_dtypes.finfo(numpy_dtype(dtype)).max)
    return x if largest >= float(np.finfo(x.dtype).max) else np.clip(x, -largest, largest)


@define(
    "relax.quantize",
    leaves_open="A quotient within rounding of a half; a scale of zero",
    only_ties=True,
)
def quantize(
    x: Values, scale: Values, zero_point: Values, *, axis: int, out_dtype: str, resolution: float
) -> Values:
    """Return `round(x / scale) + zero_point`, clamped. A float type does its own rounding."""
    require_floats(x)
    scale, zero_point = per_channel(scale, axis, x), per_channel(zero_point, axis, x)
    scaled = x / scale
    if is_float(out_dtype):
        return leave_open(_clamped(scaled + zero_point.astype(x.dtype), out_dtype), scale == 0)
    limits = np.iinfo(numpy_dtype(out_dtype))
    require(limits.bits < 64, f"{out_dtype=}")
    whole = np.rint(scaled).astype(np.float64) + zero_point
    is_half = is_near_integer(scaled - 0.5, resolution / 2, np.abs(scaled))
    is_half &= (whole >= limits.min - 1) & (whole <= limits.max + 1)
    result = np.clip(np.nan_to_num(whole), limits.min, limits.max).astype(limits.dtype)
    return leave_open(result, is_half | np.isnan(scaled) | (scale == 0))


@define("relax.dequantize", leaves_open="A difference outside int32")
def dequantize(
    x: Values, scale: Values, zero_point: Values, *, axis: int, out_dtype: str, working: str
) -> Values:
    """Return `scale * (x - zero_point)`, clamped."""
    require(is_float(out_dtype), f"{out_dtype=}")
    steps = x.astype(np.float64) - per_channel(zero_point, axis, x)
    result = _clamped(steps.astype(working) * per_channel(scale, axis, x), out_dtype)
    return leave_open(result, np.abs(steps) >= 2**31)
