"""Solves for the input that gives chosen values to an inner tensor behind linear layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relaywatch.data.dtypes import epsilon, is_float
from relaywatch.data.graph import Event, ValueConstraint
from relaywatch.data.tensors import Array
from relaywatch.inputs.search.recipe import Operand, Recipe, Trait

_MOST_EVENTS, _MOST_TENSORS = 24, 2
_MOST_FEATURES, _MOST_PROBES = 512, 24
_HOT = 64  # so that the rounding of a bias is small beside it
_UNITS_OF_ERROR = 256
_Place = tuple[int, int]  # of an event, and of one of its inputs


@dataclass(frozen=True)
class _LinearMap:
    """Along `axis`, each row of the inner tensor is the input's row times `matrix`, plus `bias`."""

    axis: int
    matrix: Array
    bias: Array

    def solve(self, wanted: Array) -> Array:
        """If the tensor is wider than the input, only its first columns are as wanted."""
        width = len(self.matrix)
        rows = np.moveaxis(wanted - self.bias, self.axis, -1)[..., :width]
        solved: Array = rows @ np.linalg.pinv(self.matrix[:, :width])
        return np.moveaxis(solved, -1, self.axis)


class InnerTensors:
    """The tensors at which the linear layers after one parameter end.

    `trace` runs the original with another value for that parameter, whose own is `ordinary`.
    """

    def __init__(self, at: int, ordinary: Array, trace: Callable[[Array], Sequence[Event]]) -> None:
        self._at, self._ordinary, self._trace = at, ordinary, trace
        self._tolerance = min(_UNITS_OF_ERROR * epsilon(ordinary.dtype.name), 0.05)
        self._probes: dict[tuple[int, int], Sequence[Event]] = {}

    def recipes(self, plain: Callable[[], Iterable[Recipe]]) -> Iterator[Recipe]:
        """Yield the `plain` recipes, each applied to an inner tensor in place of the parameter."""
        if not (self._ordinary.ndim and self._ordinary.size):
            return
        usual, zero, negated = (self._trace(self._ordinary * np.int8(n)) for n in (1, 0, -2))
        for place in self._ends(usual, zero, negated)[:_MOST_TENSORS]:
            if (linear := self._fit(place, _tensor(usual, place), _tensor(zero, place))) is None:
                continue
            names, inner = usual[place[0]].site.arguments, usual[place[0]].inputs[place[1]].array
            name = names[place[1]] if place[1] < len(names) else "an inner tensor"
            for recipe in plain():
                effect = recipe.phrase.format(name).replace("{", "{{").replace("}", "}}")
                yield Recipe(
                    f"{{}} is such that {effect}",
                    partial(_solved, recipe, linear, inner),
                    recipe.traits | Trait.ILL_CONDITIONED,
                    only=self._at,
                )

    def _ends(self, *traces: Sequence[Event]) -> list[_Place]:
        """The linear inputs of operators whose results are not. The traces: x, 0, -2x."""

        def is_linear(usual: Array, zero: Array, negated: Array) -> bool:
            if not (is_float(usual.dtype.name) and usual.shape == zero.shape == negated.shape):
                return False
            usual, zero, negated = (each.astype(np.float64) for each in (usual, zero, negated))
            with np.errstate(invalid="ignore"):  # a mask may be infinite
                rise, half_fall = usual - zero, (zero - negated) / 2
            return bool((usual != zero).any()) and self._is_close(rise, half_fall)

        ends, seen = [], [self._ordinary]
        for number, events in enumerate(zip(traces[0][:_MOST_EVENTS], *traces[1:], strict=False)):
            if len({event.site for event in events}) > 1:
                break
            results = zip(*(event.outputs for event in events), strict=False)
            if any(is_linear(*(each.array for each in tensors)) for tensors in results):
                continue
            for at, tensors in enumerate(zip(*(event.inputs for event in events), strict=False)):
                arrays = [each.array for each in tensors]
                if is_linear(*arrays) and not any(np.array_equal(arrays[0], a) for a in seen):
                    ends.append((number, at))
                    seen.append(arrays[0])
        return ends

    def _fit(self, place: _Place, usual: Array, bias: Array) -> _LinearMap | None:
        """Reads the matrix off one-hot rows. The features are the last axis, or else the second."""
        shape = self._ordinary.shape
        for axis in [-1, 1] if len(shape) > 2 else [-1]:
            width, rows = shape[axis], self._ordinary.size // shape[axis]
            fits = bias.ndim == len(shape) and np.delete(bias.shape, axis).prod() == rows
            if not fits or width > min(_MOST_FEATURES, _MOST_PROBES * rows):
                continue
            results = [_tensor(self._one_hot(axis, at), place) for at in range(0, width, rows)]
            if any(each.shape != bias.shape for each in results):
                return None
            matrix = np.concatenate([_rows(each - bias, axis) for each in results])[:width] / _HOT
            if not np.isfinite(matrix).all():
                return None
            if self._is_close(_rows(usual - bias, axis), _rows(self._ordinary, axis) @ matrix):
                return _LinearMap(axis, matrix, bias)
        return None

    def _one_hot(self, axis: int, first: int) -> Sequence[Event]:
        """The trace of an input whose nth row has only the feature `first + n`."""
        if (axis, first) not in self._probes:
            shape = np.moveaxis(self._ordinary, axis, -1).shape
            rows = _HOT * np.eye(math.prod(shape[:-1]), shape[-1], first)
            self._probes[axis, first] = self._trace(np.moveaxis(rows.reshape(shape), -1, axis))
        return self._probes[axis, first]

    def _is_close(self, a: Array, b: Array) -> bool:
        with np.errstate(invalid="ignore"):
            return bool(np.abs(a - b).max() <= self._tolerance * np.abs(a).max())


def _tensor(events: Sequence[Event], place: _Place) -> Array:
    inputs = events[place[0]].inputs[place[1] :] if place[0] < len(events) else ()
    return inputs[0].array.astype(np.float64) if inputs else np.empty(0)


def _rows(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]).astype(np.float64)


def _solved(recipe: Recipe, linear: _LinearMap, inner: Array, operand: Operand) -> Array | None:
    wanted = recipe.change(replace(operand, ordinary=inner, constraint=ValueConstraint()))
    if wanted is None:
        return None
    solution = linear.solve(wanted.astype(np.float64))
    # At other sizes, the map does not apply.
    return solution if solution.shape == operand.ordinary.shape else None
