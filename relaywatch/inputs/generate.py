"""Generates seeded values for the parameters that the user left out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.graph import ValueConstraint
from relaywatch.data.signature import Signature, Type, size_of, symbols_of
from relaywatch.data.tensors import Array, Shape, Tensor, Value
from relaywatch.inputs.columns import Columns, Coordinate

_UNKNOWN_RANK_DIMS = (3, 5)
_MOST_ENLARGED = 2  # symbols after the first; more would multiply into a huge tensor


@dataclass(frozen=True)
class Style:
    """How values are generated.

    `gentle` values suit nearly any operator, but test less. `large` sizes suit networks that
    downsample many times. `least_integers` suit an index whose range is unknown.
    """

    gentle: bool = False
    large: bool = False
    unknown_dtype: str = "float32"
    least_integers: bool = False


class CannotGenerate(Exception):
    """No value can be made for a parameter, so the user must give it."""


def styles_to_try(signature: Signature, known_sizes: Mapping[str, int]) -> list[Style]:
    """Return the styles that may suit a function, starting with the one that tests most."""
    dims = [dim for leaf in signature.leaves for dim in leaf.dims or ()]
    styles = [Style()]
    if any(symbol not in known_sizes for dim in dims for symbol in symbols_of(dim)):
        styles.append(Style(large=True))
    if signature.has_untyped_tensor:
        styles.append(Style(unknown_dtype="int32"))
    styles.append(Style(gentle=True))
    if any(leaf.kind == "tensor" and "int" in leaf.dtype for leaf in signature.leaves):
        styles.append(Style(least_integers=True))
    return styles


def choose_sizes(
    signature: Signature, known: Mapping[str, int], style: Style, least: int = 3
) -> dict[str, int]:
    """Return a size for each symbol. They are distinct and above 1, so no axis hides another."""
    sizes = dict(known)
    leaves = signature.leaves
    dims = [dim for leaf in leaves for dim in leaf.dims or ()]
    taken = {*known.values(), *(dim for dim in dims if isinstance(dim, int))}
    for leaf in leaves:
        for axis, dim in enumerate(leaf.dims or ()):
            for symbol in (name for name in symbols_of(dim) if name not in sizes):
                bound = signature.upper_bounds.get(symbol, math.inf)
                candidates = count(64, 32) if style.large and axis > 0 else count(least, 2)
                if style.gentle or len(sizes) > len(known) + _MOST_ENLARGED:
                    candidates = count(3, 2)
                lowest = max(2, signature.lower_bounds.get(symbol, 2))
                size = next(n for n in candidates if n not in taken and n >= lowest)
                free = (n for n in range(int(min(bound, size)), lowest - 1, -1) if n not in taken)
                sizes[symbol] = next(free, int(min(bound, size)))
                taken.add(sizes[symbol])
    return sizes


class Generator:
    """Generates the value of one parameter in one call."""

    def __init__(
        self, seed: Iterable[int], sizes: Mapping[str, int], style: Style, call: int
    ) -> None:
        self._random = np.random.default_rng(list(seed))
        self._sizes, self._style, self._call = sizes, style, call

    def value(self, kind: Type, constraint: ValueConstraint) -> Value:
        """Return a value of this type that meets the constraint. Raises `CannotGenerate`."""
        if kind.kind == "tuple":
            return tuple(self.value(field, constraint) for field in kind.fields)
        if kind.kind == "opaque":
            raise CannotGenerate("its type says nothing about its value")
        dims = _UNKNOWN_RANK_DIMS if kind.dims is None else kind.dims
        shape = tuple(size_of(dim, self._sizes) for dim in dims)
        if kind.kind == "shape":
            return Shape(shape)
        if kind.kind == "scalar":
            if kind.dtype.startswith(("int", "uint")):
                return shape[0]
            scalar: bool | float = self._array((), kind.dtype, constraint).item()
            return scalar
        dtype = kind.dtype or self._style.unknown_dtype
        try:
            if not is_float(dtype) or isinstance(constraint, Columns):
                return Tensor.of(self._array(shape, dtype, constraint))
            return Tensor.made(
                shape, dtype, lambda part: self._floats((part.stop - part.start,), constraint)
            )
        except TypeError as error:
            raise CannotGenerate(f"tensors of type {kind.dtype} are not supported") from error

    def _array(self, shape: tuple[int, ...], dtype: str, constraint: ValueConstraint) -> Array:
        kind = numpy_dtype(dtype)
        if dtype == "bool":
            if math.prod(shape) == 1:  # a flag: one call takes each branch
                return np.full(shape, self._call == 0)
            return np.asarray(self._random.random(shape) < 0.5)
        if isinstance(constraint, Columns):
            places = np.arange(math.prod(shape)) // constraint.stride % len(constraint.each)
            flat = np.empty(places.size, kind)
            for place, column in enumerate(constraint.each):
                flat[places == place] = self._array((np.sum(places == place),), dtype, column)
            return flat.reshape(shape)
        values = (
            self._floats(shape, constraint)
            if is_float(dtype) or isinstance(constraint, Coordinate)
            else self._integers(shape, kind, constraint)
        )
        return np.asarray(values).astype(kind)

    def _floats(self, shape: tuple[int, ...], constraint: ValueConstraint) -> Array:
        if constraint.below is not None:  # cast to an index
            least = int(constraint.positive and constraint.below > 1)
            return np.asarray(self._random.integers(least, max(constraint.below, 1), shape))
        if isinstance(constraint, Coordinate):
            return np.asarray(self._random.uniform(constraint.low, constraint.high, shape))
        if self._style.gentle:
            return np.asarray(self._random.uniform(0.25, 0.75, shape) / (constraint.fan_in or 1))
        if constraint.positive and not constraint.fan_in:
            return np.asarray(self._random.uniform(0.5, 1.5, shape))
        # This variance keeps activations near 1 through any number of rectified layers.
        spread = math.sqrt(2 / constraint.fan_in) if constraint.fan_in else 1.0
        return np.asarray(self._random.standard_normal(shape) * spread)

    def _integers(
        self, shape: tuple[int, ...], kind: np.dtype[np.integer], constraint: ValueConstraint
    ) -> Array:
        limits = np.iinfo(kind)
        # Bytes get their whole range. Wider types stay small: signed overflow is undefined.
        low, high = (limits.min, limits.max) if kind.itemsize == 1 else (max(limits.min, -20), 20)
        if self._style.gentle:
            low, high = 0, 1
        if constraint.below is not None:
            low, high = 0, min(constraint.below - 1, 1 if self._style.gentle else limits.max)
        if self._style.least_integers:
            low, high = 0, 0
        if constraint.positive:
            low = 1
        return np.asarray(self._random.integers(low, max(low, high), shape, endpoint=True))
