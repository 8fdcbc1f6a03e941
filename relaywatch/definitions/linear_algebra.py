"""Matrix products, through BLAS."""

from __future__ import annotations

import string
from collections.abc import Callable

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.definitions.open_results import (
    OVERFLOW,
    arithmetic,
    has_floats,
    unless_overflowed,
)
from relaywatch.definitions.registry import Values, define, require

_LARGEST_EXACT = 2**53


def sum_of_products(
    function: Callable[[Values, Values], Values],
    a: Values,
    b: Values,
    out_dtype: str | None,
    working: str,
) -> Values:
    """Apply a matmul or a convolution. BLAS takes integers too, where float64 holds every sum."""
    dtype = out_dtype or a.dtype.name
    if is_float(dtype):
        return function(a.astype(working, copy=False), b.astype(working, copy=False))
    require(not has_floats(a) and not has_floats(b), "floats with an integer out_dtype")
    require(dtype != "bool", "booleans")
    if _magnitude(a) * _magnitude(b) * min(a.size, b.size) >= _LARGEST_EXACT:
        return arithmetic(function, a, b, dtype=dtype)
    exact = np.asarray(function(a.astype(np.float64), b.astype(np.float64)))
    return unless_overflowed(exact.astype(np.int64).astype(dtype), exact)


def _magnitude(x: Values) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def _product(a: Values, b: Values) -> Values:
    if a.ndim > 2 and b.ndim == 2 and a.size:  # one call of BLAS, and not one for each batch
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.matmul(a, b)


@define("relax.matmul", leaves_open=OVERFLOW)
def matmul(a: Values, b: Values, *, out_dtype: str | None = None, working: str) -> Values:
    """Return the matrix product, with the batch axes broadcast."""
    return sum_of_products(_product, a, b, out_dtype, working)


@define("relax.outer", leaves_open=OVERFLOW)
def outer(a: Values, b: Values) -> Values:
    """Return the product of each element of one vector with each of another."""
    require(a.ndim == b.ndim == 1, "operands that are not vectors")
    return arithmetic(np.outer, a, b)


@define("relax.einsum", leaves_open=OVERFLOW)
def einsum(operands: tuple[Values, ...], *, subscripts: str) -> Values:
    """Return the Einstein sum."""
    require(set(subscripts) <= set(string.ascii_letters + " ,.->"), f"{subscripts=}")
    # Summing an axis before multiplying would hide a product of zero and infinity.
    is_finite = all(np.isfinite(each).all() for each in operands)
    return arithmetic(lambda *each: np.einsum(subscripts, *each, optimize=is_finite), *operands)
