"""Element types by TVM's names for them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

_SUB_BYTE = ("int4", "uint4", "int2", "uint2", "int1", "uint1", "float4", "float6")
_OLD_TVM_NAMES = {"e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return NumPy's type. Raises `TypeError` for one that it would lay out unlike TVM."""
    if name.partition("_")[0] in _SUB_BYTE:
        raise TypeError(f"data type {name!r} packs several elements in a byte")
    name = _OLD_TVM_NAMES.get(name, name)
    return np.dtype(getattr(ml_dtypes, name, name))


def is_float(name: str) -> bool:
    """Whether it is a float type, of any width."""
    return "float" in name


@cache
def epsilon(name: str) -> float:
    """Return the distance from 1 to the next value of a float type."""
    return float(ml_dtypes.finfo(numpy_dtype(name)).eps)


def narrowest(names: Iterable[str | None]) -> str | None:
    """Return the least precise float type among `names`, or None if there is none."""
    return max((name for name in names if name and is_float(name)), key=epsilon, default=None)
