"""Makes the parameters and constants of a program, and chooses what all its calls share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeAlias

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.generated import FunctionForm, GeneratedTensor
from relaywatch.data.signature import Dim, Sizes, size_of
from relaywatch.data.tensors import Array
from relaywatch.ir.generating import GraphWriter

MOST_ELEMENTS = 4096
# A program must be valid at both, since a check tries each symbolic size from 1 up.
_SAMPLE_SIZES: tuple[Sizes, ...] = ({"n": 5, "m": 7}, {"n": 1, "m": 1})
_DTYPES = {"float32": 66, "float16": 5, "float64": 4}
_DTYPES |= {"int32": 12, "int64": 4, "int8": 4, "uint8": 3, "bool": 2}
_SIZES = (1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 6, 8)
_LONG_SIZES = (16, 17, 32, 33, 64, 130)
_SPECIAL = (0, 0, 1, 1, 1, -1, -1, 2, 2, -2, 3, 4, 6, 0.5, -0.5)

Fill: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], Array]


class Tensors:
    """The style of one program, and its tensors. `computed` has the results of its calls."""

    def __init__(self, writer: GraphWriter, random: Random) -> None:
        self._writer = writer
        self.dtype = self.random_dtype(random)
        self._is_symbolic = random.random() < 0.15
        self.sizes = _SAMPLE_SIZES[: 1 + self._is_symbolic]
        # Where all axes are alike, a rewrite that mistakes one for another is still well typed.
        self._same_size = random.choice((2, 3, 4)) if random.random() < 0.25 else None
        self._constant_chance = random.choice((0.1, 0.5, 0.9))
        self.default_chance = random.choice((0.25, 0.6, 0.9))
        self.form = FunctionForm(*(random.random() < chance for chance in (0.92, 0.1, 0.1, 0.1)))
        self.inputs: list[GeneratedTensor] = []
        self.computed: list[GeneratedTensor] = []
        self.used: list[GeneratedTensor] = []
        self.parameter_values: dict[str, Array] = {}  # by name, in the first sample

    @staticmethod
    def random_dtype(random: Random) -> str:
        """Return an element type, most often float32."""
        return random.choices(list(_DTYPES), list(_DTYPES.values()))[0]

    def size(self, random: Random) -> int:
        """Return the length of an axis."""
        size = random.choice(_SIZES)
        return self._same_size or size

    def shape(self, random: Random, rank: int | None, *, is_image: bool = False) -> list[Dim]:
        """Return dimensions for a tensor that depends on no other. An image's are longer."""
        rank = rank or random.choice((1, 2, 2, 2, 2, 3, 3, 3, 4, 4))
        sizes = [self.size(random) + 2 * (is_image and 1 < axis < 4) for axis in range(rank)]
        if not is_image and random.random() < 0.08:
            sizes[random.randrange(rank)] = random.choice(_LONG_SIZES)
        while math.prod(sizes) > MOST_ELEMENTS // 4:
            sizes[sizes.index(max(sizes))] //= 2
        dims: list[Dim] = list(sizes)
        if self._is_symbolic:
            dims[0 if is_image else random.choice((0, random.randrange(rank)))] = "n"
            if rank > 1 and not is_image and random.random() < 0.3:
                dims[random.randrange(rank)] = random.choice("nm")
        return dims

    def new(
        self,
        random: Random,
        dims: Sequence[Dim],
        dtype: str,
        name: str = "x",
        fill: Fill | None = None,
        constant_chance: float | None = None,
    ) -> GeneratedTensor:
        """Return a new parameter or constant. `fill` gives values that it must keep to."""
        if constant_chance is None:
            constant_chance = self._constant_chance if dims else 0.85
        is_static = all(isinstance(dim, int) for dim in dims)
        is_constant = random.random() < constant_chance and is_static
        fill = fill or _any_values(random, dtype, is_constant and bool(dims), is_constant)
        numbers = np.random.default_rng(random.getrandbits(32))
        shapes = [tuple(size_of(dim, sizes) for dim in dims) for sizes in self.sizes]
        values = {s: np.asarray(fill(numbers, s)).astype(dtype) for s in dict.fromkeys(shapes)}
        if is_constant:
            expression = self._writer.constant(values[shapes[0]])
        else:
            name = f"{name}_{len(self.parameter_values) + 1}"
            self.parameter_values[name] = values[shapes[0]]
            expression = self._writer.parameter(name, dims, dtype)
        return GeneratedTensor(expression, tuple(dims), dtype, tuple(values[s] for s in shapes))

    def unused(self) -> list[GeneratedTensor]:
        """Return the results that no call reads."""
        return [tensor for tensor in self.computed if tensor not in self.used]


def _any_values(random: Random, dtype: str, is_array: bool, is_constant: bool) -> Fill:
    """Constants are often a number that rewrites look for, such as 0 or 1."""
    if is_constant and random.random() < (0.25 if is_array else 0.75):
        value = random.choice(_SPECIAL)
        return lambda _, shape: np.full(shape, abs(value) if dtype[0] == "u" else value)
    if is_float(dtype):
        # Eighths print briefly, and most sums of them are exact.
        return lambda numbers, shape: np.round(numbers.normal(0.3, 1, shape) * 8) / 8
    low, high = (0, 2) if dtype == "bool" else (0 if dtype[0] == "u" else -4, 7)
    return lambda numbers, shape: numbers.integers(low, high, shape)
