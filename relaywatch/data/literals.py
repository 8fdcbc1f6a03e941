"""Writes arrays as Python source that needs only NumPy."""

from __future__ import annotations

import json
import math

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array, raw_bytes

LARGEST_LITERAL = 256
_LONGEST_PERIOD = 16


def quoted(text: str) -> str:
    """Return a string as a Python literal in ASCII."""
    return json.dumps(text) if text.isascii() else ascii(text)


def float_literal(value: float) -> str:
    """Return a float as Python source, with NumPy's names for NaN and infinity."""
    if math.isnan(value):
        return "np.nan"
    return repr(value).replace("inf", "np.inf")


def array_literal(array: Array) -> str | None:
    """Return source that gives exactly this array, or None if it would be too long."""
    flat = array.reshape(-1)
    period = _period(flat)
    if period is None and flat.size > LARGEST_LITERAL:
        return None
    numbers = ", ".join(_number(item) for item in flat[:period])
    # TVM itself imports ml_dtypes, which teaches NumPy names such as "bfloat16".
    dtype = quoted(array.dtype.name)
    if not array.ndim:
        return f"np.array({numbers}, {dtype})"
    if period == 1:
        return f"np.full({array.shape}, {numbers}, {dtype})"
    row = f"np.array([{numbers}], {dtype})"
    if period is not None:
        return f"np.resize({row}, {array.shape})"
    return row if array.ndim == 1 else f"{row}.reshape{array.shape}"


def _period(flat: Array) -> int | None:
    data, step = raw_bytes(flat), flat.itemsize
    periods = range(1, min(_LONGEST_PERIOD, flat.size // 2) + 1)
    return next((n for n in periods if np.array_equal(data[n * step :], data[: -n * step])), None)


def _number(item: np.generic) -> str:
    if not is_float(item.dtype.name):
        return repr(item.item())
    shortest = float(str(item))
    is_exact = np.array(shortest).astype(item.dtype) == item
    return float_literal(shortest if is_exact else float(item.item()))
