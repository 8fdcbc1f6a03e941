"""Lists the recipes that change values. Within each family, the most promising come first."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import ml_dtypes
import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.inputs.search import changes
from relaywatch.inputs.search.changes import filled, of_floats, of_numbers, scaled, sprinkled
from relaywatch.inputs.search.constants import CompileConstants
from relaywatch.inputs.search.recipe import Operand, Recipe, Trait
from relaywatch.inputs.search.space import InputSpace

LARGEST_MODERATE = 16.0  # a larger float is extreme, unless the original itself names it
SCALED, PARTICULAR = "{} is scaled", "{} has particular values"
_LARGEST_NAMED = 1e4
_STEPS = (0.5, 2.5, -0.5, 0, 1, -1, 1.5, 2, -2.5, -2, 3, -1.5, -3)
_WIDTHS = (8, 16, 25, 32, 64)  # float32 holds the integers of 25 bits
_MOST_FLAGS = 5
_ODD = Trait.ILL_CONDITIONED | Trait.EXTREME


class ValueRecipes:
    """The recipes for one function. A thorough search has more of each family.

    `constants` reads every snapshot, so it is called only if the search gets that far.
    """

    def __init__(
        self, space: InputSpace, constants: Callable[[], CompileConstants], is_thorough: bool
    ) -> None:
        self._space, self._constants, self._is_thorough = space, constants, is_thorough
        self._arrays = [space.array(space.usual.inputs[-1], at) for at in space.free_parameters]
        self._most = 32 if is_thorough else 8

    def families(self) -> list[Iterator[Recipe]]:
        """Return the families, the most promising first."""
        return [
            self._magnitudes(),
            self._flags(),
            self._ties_and_zeros(),
            self._indices(),
            self._around_constants(is_extreme=False),
            self._far_magnitudes(),
            self._integer_limits(),
            self._around_constants(is_extreme=True),
            self._not_finite(),
            self._one_at_a_time(),
        ]

    def for_an_inner_tensor(self) -> Iterator[Recipe]:
        """Yield those that a linear layer would undo, if they were applied to its input."""
        yield from self._signs()
        # A sum is most often exactly right where the whole row is of one size.
        named = [c for c in self._constants().values if 0 < abs(c) <= _LARGEST_NAMED]
        levels = dict.fromkeys([*named[: self._most // 2], 0.5, 2.5])
        exact = [Recipe(f"{{}} is exactly {level:g}", filled(level)) for level in levels]
        for recipe in (*self._ties_and_zeros(), *exact, *self._around_constants(is_extreme=False)):
            yield replace(recipe, traits=recipe.traits | Trait.NEAR_TIES)
        # Any smaller, and it would be lost in the rounding of the layer's sums.
        for factor in (1e-3, 3e-5):
            yield Recipe("{} is nearly zero", scaled(factor), _ODD | Trait.NEAR_TIES)

    def _parts(self, values: Sequence[float]) -> range:
        """One for each recipe that the smallest parameter needs, to meet all the values."""
        least = min((array.size for array in self._arrays if array.dtype != bool), default=0)
        return range(min(self._most, math.ceil(len(values) / least)) if least else 0)

    def _signs(self) -> Iterator[Recipe]:
        yield Recipe("{} is negative everywhere", of_numbers(lambda x, _: -0.5 - 3 * abs(x)))
        yield Recipe("{} is positive everywhere", of_numbers(lambda x, _: 0.5 + 3 * abs(x)))

    def _magnitudes(self) -> Iterator[Recipe]:
        yield Recipe(SCALED, scaled(4))
        yield from self._signs()
        yield Recipe(SCALED, scaled(1 / 32))
        if self._is_thorough:
            yield Recipe("{} has other values", of_numbers(_redrawn))
            rising = of_numbers(lambda x, _: np.sort(x, None).reshape(x.shape))
            yield Recipe("{} is in rising order", rising)

    def _far_magnitudes(self) -> Iterator[Recipe]:
        factors = (32, 1e-3, 1e3, 1e-7, 1e5)
        more = (200, 1e-5, 1e4, 1e-12, 1e9, 1e-20, 1e18, 1e30) if self._is_thorough else ()
        yield from (Recipe(SCALED, scaled(factor), _ODD) for factor in (*factors, *more))
        far_below = of_numbers(lambda x, _: -1e5 * (1 + abs(x)))
        yield Recipe("{} is far below zero everywhere", of_floats(far_below), _ODD)
        if self._is_thorough:
            yield Recipe("{} has subnormal values", of_floats(of_numbers(_subnormal)), _ODD)

    def _flags(self) -> Iterator[Recipe]:
        count = sum(array.dtype == bool and array.size == 1 for array in self._arrays)
        for combination in range(2 ** min(count, _MOST_FLAGS) if count > 1 else 0):
            yield Recipe("{} is set", changes.flags(combination), Trait.WEIGHTS_TOO)

    def _around_constants(self, *, is_extreme: bool) -> Iterator[Recipe]:
        def is_far(value: float) -> bool:
            is_named = value in self._constants().original.values
            return abs(value) > (_LARGEST_NAMED if is_named else LARGEST_MODERATE)

        chosen = [value for value in self._constants().values if is_far(value) == is_extreme]
        # Values of very different sizes are kept apart, or the large would hide the small.
        for _, group in groupby(sorted(chosen[: 4 * self._most], key=_band), _band):
            values = list(dict.fromkeys(near for value in group for near in around(value)))
            for part in self._parts(values):
                yield Recipe(
                    PARTICULAR, sprinkled(values, part), _ODD if is_extreme else Trait.NONE
                )

    def _ties_and_zeros(self) -> Iterator[Recipe]:
        for part in self._parts(_STEPS):
            yield Recipe(PARTICULAR, sprinkled(_STEPS, part), Trait.WEIGHTS_TOO)
        yield Recipe("a row of {} is zero", changes.zero_rows)
        yield Recipe("{} is zero everywhere", filled(0))
        yield Recipe(PARTICULAR, of_floats(of_numbers(_with_few_bits)))
        yield Recipe("{} is the same everywhere", filled(1), Trait.ILL_CONDITIONED)
        for part in self._parts(_STEPS) if self._has_positive else ():
            yield Recipe(PARTICULAR, sprinkled(_STEPS, part, any_sign=True), Trait.UNSAFE)
        if self._has_positive:
            yield Recipe("{} is zero everywhere", filled(0, any_sign=True), Trait.UNSAFE)

    @property
    def _has_positive(self) -> bool:
        constraints = self._space.constraints(self._space.sizes)
        return any(constraints[at].positive for at in self._space.data_parameters)

    def _indices(self) -> Iterator[Recipe]:
        unsafe = Trait.UNSAFE | Trait.WEIGHTS_TOO
        for phrase, values, traits in (
            ("{} has the first and the last index", lambda n: (n - 1, 0), unsafe),
            ("{} has a negative index", lambda n: (-1, max(-2, -n)), unsafe | Trait.FROM_THE_END),
            ("{} has an index past the end", lambda n: (n, n + 1, 2 * n + 1), unsafe),
            ("{} repeats an index", lambda n: (n // 2,), unsafe),
            ("{} has a negative index", lambda n: (-n, -n - 1, -2 * n - 1), unsafe),
        ):
            yield Recipe(phrase, changes.indices(values), traits)

    def _integer_limits(self) -> Iterator[Recipe]:
        widest = max((a.itemsize * 8 for a in self._arrays if a.dtype.kind in "iu"), default=0)
        for bits in (width for width in _WIDTHS if width <= widest):
            traits = Trait.UNSAFE | (_ODD if bits > 16 else Trait.NONE)
            # A sum of many large integers overflows, so they are also tried a few at a time.
            shares = [(part, 1.0) for part in self._parts(_near_limits(bits, 0, 0))]
            for part, share in (*shares, (0, 1 / 32)):
                change = changes.integers(partial(_near_limits, bits), part, share)
                yield Recipe(PARTICULAR, change, traits)

    def _one_at_a_time(self) -> Iterator[Recipe]:
        free = self._space.free_parameters
        for at in free[: self._most] if len(free) > 1 else ():
            yield Recipe(SCALED, scaled(8), only=at)
            yield Recipe("{} is zero everywhere", filled(0), Trait.ILL_CONDITIONED, only=at)

    def _not_finite(self) -> Iterator[Recipe]:
        if not (self._is_thorough or self._constants().tests_for_nan):
            return
        for values in ((math.nan,), (math.inf, -math.inf)):
            for share in (1 / 64, 0.5):
                recipe = Recipe(PARTICULAR, of_floats(sprinkled(values, 0, share)), _ODD)
                data = self._space.data_parameters[: self._most]
                yield from (replace(recipe, only=at) for at in data)
        yield Recipe("{} is minus infinity everywhere", of_floats(filled(-math.inf)), _ODD)


def _band(value: float) -> int:
    return math.ceil(math.log(max(abs(value), 1) / LARGEST_MODERATE, 256)) if value else 0


def around(value: float) -> list[float]:
    """Return a constant, both sides of it, and what a division by it makes whole or a half."""
    step = max(abs(value) / 16, 1.0 if value.is_integer() and abs(value) > 1 else 0.0) or 1 / 16
    near = [value * (1 + sign * 2**-12) for sign in (1, -1)] if value else [2**-12, -(2**-12)]
    sides = [value + step, value - step, value + 1, value - 1, *near]
    return [value, *sides, *(value * factor for factor in (-1, 2, 2.5, 0.5, -2))]


def _near_limits(bits: int, low: int, high: int) -> list[int]:
    half = 1 << bits - 1
    limits = [half, half - 1, 2 * half - 1, -half - 1, -half, 2 * half, half + 1, 2 * half + 1]
    return [*limits, half - 2, half + half // 2, half // 2 + 1, -half // 2 - 1]


def _with_few_bits(values: Array, operand: Operand) -> Array:
    """Odd multiples of 1/4 to 1/512. A product with a whole number then has exact halves."""
    units = 2.0 ** operand.random.integers(1, 9, values.shape)
    return np.asarray((np.floor(values * units) + 0.5) / units)


def _redrawn(values: Array, operand: Operand) -> Array:
    return np.asarray(operand.random.standard_normal(values.shape) * (values.std() or 1.0))


def _subnormal(values: Array, operand: Operand) -> Array:
    return np.asarray(values * float(ml_dtypes.finfo(operand.ordinary.dtype).tiny) / 4)
