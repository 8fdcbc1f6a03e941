"""Shrinks a witness towards the ordinary inputs, and says in words what it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from relaywatch.check.input_search.budget import OutOfWork
from relaywatch.check.input_search.thresholds import Interval, failing_interval, least_extreme, text
from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Array
from relaywatch.inputs.search.recipe import Candidate
from relaywatch.inputs.search.sizes import are_allowed
from relaywatch.inputs.search.space import InputSpace
from relaywatch.inputs.search.values import PARTICULAR, SCALED

_MOST_SIZES, _MOST_LISTED = 24, 4


class Conditions:
    """`witness` always fails. `fails` runs another candidate, and may raise `OutOfWork`.

    `sizes` and `constants` are those that the program suggests.
    """

    def __init__(
        self,
        space: InputSpace,
        witness: Candidate,
        fails: Callable[[Candidate], bool],
        sizes: Sequence[int],
        constants: Sequence[float],
    ) -> None:
        self.witness, self._space, self._fails = witness, space, fails
        self._sizes, self._constants = sizes, constants
        arrays = {at: space.array(witness.inputs, at) for at in space.free_parameters}
        self._flags = [
            at for at, array in arrays.items() if array.dtype == bool and array.size == 1
        ]

    def describe(self) -> str:
        """Return a phrase such as "only where x is above 6"."""
        with suppress(OutOfWork):
            if parts := list(filter(None, [self._on_sizes(), self._on_flags(), self._on_values()])):
                return ", and ".join(parts)
        parts = [self.witness.recipe.phrase.format(self._name(at)) for at in self._changed]
        parts += [f"{symbol} = {size}" for symbol, size in self.witness.recipe.sizes.items()]
        return f"only on some inputs, such as where {' and '.join(parts) or 'flags differ'}"

    @property
    def _changed(self) -> list[int]:
        return [at for at in self.witness.changed if at not in self._flags]

    def _name(self, at: int) -> str:
        return self._space.signature.parameters[at].name

    def _keeps(self, candidate: Candidate) -> bool:
        """Makes a candidate the witness, if it fails."""
        if fails := self._fails(candidate):
            self.witness = candidate
        return fails

    def _on_sizes(self) -> str | None:
        for symbol in list(self.witness.recipe.sizes):
            rest = {s: size for s, size in self.witness.recipe.sizes.items() if s != symbol}
            if (rest or self.witness.changed) and are_allowed(self._space, rest):
                self._keeps(self._resized(rest))
        sizes = self.witness.recipe.sizes
        if len(sizes) != 1:
            listed = " with ".join(f"{symbol} = {size}" for symbol, size in sizes.items())
            return f"only at some sizes, such as {listed}" if sizes else None
        ((symbol, found),) = sizes.items()
        near = [found - 1, found + 1, *self._sizes, self._space.sizes[symbol]]
        near = [size for size in dict.fromkeys(near) if size <= 4 * found + 64][:_MOST_SIZES]
        results = {size: self._fails_at(symbol, size) for size in near} | {found: True}
        least = min(size for size, fails in results.items() if fails)
        below = max((size for size in results if size < least), default=0)
        while least - below > 1:
            middle = (least + below) // 2
            results[middle] = self._fails_at(symbol, middle)
            least, below = (middle, below) if results[middle] else (least, middle)
        self.witness = self._resized({symbol: least})
        failing, passing = (
            sorted(n for n in results if results[n] is wanted) for wanted in (True, False)
        )
        return _sizes_in_words(symbol, failing, passing)

    def _resized(self, sizes: dict[str, int]) -> Candidate:
        return self._space.make(replace(self.witness.recipe, sizes=sizes))

    def _fails_at(self, symbol: str, size: int) -> bool | None:
        """None if that size cannot be tried."""
        with suppress(OutOfWork):
            if are_allowed(self._space, {symbol: size}):
                return self._fails(self._resized({symbol: size}))
        return None

    def _on_flags(self) -> str | None:
        needed = []
        for at in self._flags:
            flag = self._space.array(self.witness.inputs, at)
            if not self._fails(self._space.changed(self.witness, at, ~flag)):
                needed.append(f"{self._name(at)} is {'true' if flag.all() else 'false'}")
        return f"only when {' and '.join(needed)}" if needed else None

    def _on_values(self) -> str | None:
        whole = self.witness
        for at in self._changed:
            self._keeps(self._space.changed(self.witness, at, self._ordinary(at)))
        places = {at: self._fewest_elements(at) for at in self._changed}
        if not places:
            return None
        if any(len(each) > 1 for each in places.values()):
            return f"only where {' and '.join(self._of_many(at, places[at]) for at in places)}"
        if len(places) == 1:
            ((at, (place,)),) = places.items()
            return self._of_one_element(whole, at, place)
        values = (
            f"{self._element(at, n)} = {text(self._flat(at)[n])}" for at, (n,) in places.items()
        )
        return f"only for some values, such as {' with '.join(values)}"

    def _ordinary(self, at: int) -> Array:
        return self._space.array(self.witness.ordinary, at)

    def _flat(self, at: int) -> Array:
        return self._space.array(self.witness.inputs, at).reshape(-1)

    def _with_elements(self, at: int, places: Array | int, values: Array | float) -> Candidate:
        array = self._ordinary(at).copy()
        array.reshape(-1)[places] = values
        return self._space.changed(self.witness, at, array)

    def _fewest_elements(self, at: int) -> Array:
        """Halves the changed elements, in the order of their values, while one half fails."""
        values = self._flat(at)
        places = np.flatnonzero(values != self._ordinary(at).reshape(-1))
        places = places[np.argsort(values[places].astype(np.float64), kind="stable")]
        while len(places) > 1:
            halves = reversed(np.array_split(places, 2))
            kept = (
                half for half in halves if self._keeps(self._with_elements(at, half, values[half]))
            )
            if (half := next(kept, None)) is None:
                break
            places = half
        return places

    def _of_many(self, at: int, places: Array) -> str:
        name, phrase, values = self._name(at), self.witness.recipe.phrase, self._flat(at)[places]
        if phrase == SCALED:
            self.witness, _ = least_extreme(self._space, self.witness, self._fails)
            peak, usual = (np.abs(a).max() for a in (self._flat(at)[places], self._ordinary(at)))
            return f"{name} is as {'large' if peak > usual else 'small'} as {text(peak, 2)}"
        if phrase == PARTICULAR and self._needs_ties(at, places):
            return f"{name} has equal values"
        if phrase == PARTICULAR:
            listed = ", ".join(map(text, np.unique(values)[:_MOST_LISTED]))
            return f"{name} has several particular values, such as {listed}"
        return phrase.format(name)

    def _needs_ties(self, at: int, places: Array) -> bool:
        """Whether it still fails with these elements moved together, and not with them apart."""
        values = self._flat(at)[places]
        is_finite = is_float(values.dtype.name) and np.isfinite(values).all()
        if not is_finite or len(np.unique(values)) == len(values):
            return False
        moved = values * 1.01 + 0.01
        apart = moved + (np.abs(moved) + 1) * np.linspace(0, 0.04, len(values))
        together, separate = (self._with_elements(at, places, each) for each in (moved, apart))
        return self._fails(together) and not self._fails(separate)

    def _of_one_element(self, whole: Candidate, at: int, place: int) -> str:
        interval = failing_interval(
            self._flat(at)[place],
            self._ordinary(at).reshape(-1)[place],
            lambda value: self._fails(self._with_elements(at, place, value)),
            self._constants,
        )
        if self._is_necessary(interval, whole, at):
            return f"only where {self._name(at)} is {interval}"
        return f"only for some values, such as where {self._element(at, place)} is {interval}"

    def _is_necessary(self, interval: Interval, whole: Candidate, at: int) -> bool:
        """Whether the ordinary inputs lie outside it, and the rest of the first witness passes."""
        values, ordinary = self._space.array(whole.inputs, at), self._ordinary(at)
        rest = self._space.changed(whole, at, np.where(interval.holds(values), ordinary, values))
        return not interval.holds(ordinary).any() and not self._fails(rest)

    def _element(self, at: int, place: int) -> str:
        index = np.unravel_index(place, shape) if (shape := self._ordinary(at).shape) else ()
        return self._name(at) + (f"[{', '.join(map(str, index))}]" if index else "")


def _sizes_in_words(symbol: str, failing: Sequence[int], passing: Sequence[int]) -> str:
    least = failing[0]
    if len(failing) == 1:
        return f"only when {symbol} = {least}"
    if all(size < least for size in passing):
        return f"only when {symbol} ≥ {least}"
    if all(size > failing[-1] for size in passing) and failing[-1] + 1 in passing:
        return f"only when {symbol} ≤ {failing[-1]}"
    if all(size % least == 0 for size in failing) and all(size % least for size in passing):
        return f"only when {symbol} is a multiple of {least}"
    passing = sorted(sorted(passing, key=lambda size: abs(size - least))[:_MOST_LISTED])
    wrong, right = (", ".join(map(str, sizes[:_MOST_LISTED])) for sizes in (failing, passing))
    return f"only at some sizes: at {symbol} = {wrong}, and not at {right}"
