"""TIR's number types, and rounding to them.

At run time an integer or boolean is a Python int, a float is a Python float that its type can hold
exactly, and a vector is a list of those. In a batch, an array may take the place of a number.
"""

import math
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np

from .errors import NoOpinion, UndefinedValue

# TVM's spellings from before it followed ml_dtypes.
OLD_FLOAT8_NAMES = {"e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"}
_BOOLEANS = ("bool", "uint1", "int1")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = ("float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2")


@dataclass(frozen=True, eq=False)
class Scalar:
    """An element type. There is one instance per type, so they compare by identity."""

    name: str
    numpy: np.dtype[Any]
    is_float: bool
    bits: int
    lowest: int = 0
    highest: int = 0

    @cached_property
    def array_type(self) -> Any:
        """The NumPy type in which a batch holds its values."""
        others = {"bool": np.bool_, "uint64": object}
        return np.float64 if self.is_float else others.get(self.name, np.int64)

    @cached_property
    def bits_type(self) -> np.dtype[Any]:
        """The unsigned type of the same size."""
        return np.dtype(f"u{self.size}")

    @property
    def widest(self) -> "Scalar":
        """The 64-bit type of the same kind."""
        return _scalar("float64" if self.is_float else "int64")

    @cached_property
    def size(self) -> int:
        """The bytes that one element takes in memory."""
        return self.numpy.itemsize

    @property
    def is_signed(self) -> bool:
        """Whether it is a signed integer type."""
        return self.lowest < 0

    def wrap(self, value: int) -> int:
        """Return an integer wrapped into the type's range, as in two's complement."""
        return (value - self.lowest) % (1 << self.bits) + self.lowest


@cache
def parse(dtype: str) -> tuple[Scalar, int]:
    """Return the element type and lane count of a name such as "float32x4"."""
    vector = re.fullmatch(r"(.+?)_?x(\d+)", dtype)
    name, lanes = (vector[1], int(vector[2])) if vector else (dtype, 1)
    return _scalar("bool" if name in _BOOLEANS else OLD_FLOAT8_NAMES.get(name, name)), lanes


@cache
def _scalar(name: str) -> Scalar:
    if name == "bool":
        return Scalar(name, np.dtype(name), is_float=False, bits=1, highest=1)
    if name in _INTEGERS:
        limits = np.iinfo(np.dtype(name))
        return Scalar(name, np.dtype(name), False, limits.bits, limits.min, limits.max)
    if name in FLOATS:
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        return Scalar(name, dtype, is_float=True, bits=8 * dtype.itemsize)
    raise NoOpinion(f"unsupported type {name or 'void'}")


def rounder(scalar: Scalar, wide: bool) -> Callable[[float], float]:
    """Return a function that rounds a float64 to the type, with ties to even.

    With `wide`, the function leaves the value unrounded.
    """
    if wide or scalar.bits == 64:
        return float
    if scalar.bits < 32:
        return _small_float_rounder(scalar)
    cell = array("f", [0])

    def to_float32(value: float) -> float:
        cell[0] = value
        return cell[0]

    return to_float32


def array_rounder(scalar: Scalar, wide: bool) -> Callable[[Any], Any]:
    """Return `rounder` for arrays of float64. It gives None where that would raise."""
    if wide or scalar.bits == 64:
        return lambda values: values
    if scalar.name in ("float16", "float32"):
        return lambda values: values.astype(scalar.numpy).astype(np.float64)
    largest, precision, lowest_exponent = _limits(scalar)

    def to_small_floats(values: Any) -> Any:
        spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1], lowest_exponent) - precision)
        rounded = np.rint(values / spacing) * spacing
        overflows = np.abs(rounded) > largest
        if scalar.bits == 8 and overflows.any():
            return None
        return np.where(overflows, np.copysign(np.inf, values), rounded)

    return to_small_floats


def _limits(scalar: Scalar) -> tuple[float, int, int]:
    """A small float's largest value, its significant bits, and its lowest exponent."""
    limits = ml_dtypes.finfo(scalar.numpy)
    return float(limits.max), int(limits.nmant) + 1, math.frexp(float(limits.smallest_normal))[1]


@cache
def _small_float_rounder(scalar: Scalar) -> Callable[[float], float]:
    # ml_dtypes converts through float32, which rounds twice.
    largest, precision, lowest_exponent = _limits(scalar)

    def to_small_float(value: float) -> float:
        if value != value:
            return value
        if abs(value) < 2 * largest:
            spacing = 2.0 ** (max(math.frexp(value)[1], lowest_exponent) - precision)
            rounded = round(value / spacing) * spacing
            if abs(rounded) <= largest:
                return math.copysign(rounded, value)
        if scalar.bits == 8:
            # Backends saturate, or give infinity, or NaN.
            raise UndefinedValue(f"overflow of {scalar.name}")
        return math.copysign(math.inf, value)

    return to_small_float
