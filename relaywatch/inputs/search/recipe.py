"""A way to change a function's ordinary inputs, and the inputs that it gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TypeAlias

import numpy as np

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.graph import ValueConstraint
from relaywatch.data.signature import Sizes
from relaywatch.data.tensors import Array, Tensor, Value


class Trait(Flag):
    """What sets a recipe apart, for how its results are judged."""

    NONE = 0
    EXTREME = auto()  # far from ordinary magnitudes, where an approximation need not hold
    ILL_CONDITIONED = auto()  # two right programs may disagree, so no reference is asked
    UNSAFE = auto()  # it may make the original crash, so it is first run with checks
    FROM_THE_END = auto()  # negative indices, which a framework may define though TVM does not
    NEAR_TIES = auto()  # an inner tensor is at a threshold, to within its own rounding
    WEIGHTS_TOO = auto()


@dataclass(frozen=True)
class Operand:
    """One parameter, as a recipe sees it. `number` counts the flags before it."""

    ordinary: Array
    constraint: ValueConstraint
    random: np.random.Generator
    number: int = 0

    @property
    def is_flag(self) -> bool:
        """Whether it is a single boolean."""
        return self.ordinary.dtype == bool and self.ordinary.size == 1


Change: TypeAlias = Callable[[Operand], "Array | None"]  # None leaves the operand as it is


@dataclass(frozen=True)
class Recipe:
    """`phrase` describes a changed parameter, whose name goes in its braces."""

    phrase: str
    change: Change = lambda _: None
    traits: Trait = Trait.NONE
    sizes: Sizes = field(default_factory=dict)  # those that differ from the ordinary ones
    only: int | None = None  # the one parameter to change
    number: int = 0  # which, with the seed, decides its random choices


@dataclass(frozen=True)
class Candidate:
    """The inputs of one call, and the ordinary ones of the same sizes that they were made from."""

    recipe: Recipe
    inputs: tuple[Value, ...]
    ordinary: tuple[Value, ...]
    sizes: Sizes

    @property
    def changed(self) -> list[int]:
        """The positions of the inputs that are not the ordinary ones."""
        return [at for at, value in enumerate(self.inputs) if value != self.ordinary[at]]


def array_of(value: Value, dtype: str) -> Array | None:
    """Return a tensor or a scalar of this type as an array, and None for any other value."""
    if isinstance(value, Tensor):
        return value.array
    return np.array(value, numpy_dtype(dtype)) if isinstance(value, int | float) else None


def value_like(ordinary: Value, array: Array) -> Value:
    """Return an array as a tensor, or as a scalar if `ordinary` is one."""
    scalar: Value = None if isinstance(ordinary, Tensor) else array.item()
    return Tensor.of(array) if scalar is None else scalar
