"""Draws the arguments of a call, and keeps them if TVM and the definition both accept them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import numpy as np

from relaywatch.data.dtypes import is_float
from relaywatch.data.generated import GeneratedTensor, OperatorParameter, TypedCall
from relaywatch.data.signature import Dim, Formula, Sizes, Type, size_of
from relaywatch.data.tensors import Array
from relaywatch.definitions import NoDefinition, evaluate
from relaywatch.fuzzing.generate.attributes import ALWAYS_DRAWN, ATTRIBUTES, by_default
from relaywatch.fuzzing.generate.choices import Choices, Draw
from relaywatch.fuzzing.generate.operands import OPERANDS, any_operand
from relaywatch.fuzzing.generate.tensors import MOST_ELEMENTS
from relaywatch.ir.generating import GraphWriter

_DRAWS = {**ATTRIBUTES, **OPERANDS}
_LARGEST_VALUE = 1e4  # which float16 can hold


@dataclass(frozen=True)
class ValidCall:
    """A call with the arguments that made it, and each of its results in each sample run."""

    typed: TypedCall
    arguments: Mapping[str, Any]
    samples: Sequence[tuple[Array, ...]]

    def results(self) -> list[tuple[tuple[Dim, ...] | None, str]]:
        """Return each result's dimensions, or None if TVM cannot tell them, and its type."""
        return [
            (leaf.dims if _is_known(leaf) else None, leaf.dtype)
            for leaf in self.typed.type.leaves()
        ]


@cache
def _draws(operator: str, parameters: tuple[OperatorParameter, ...]) -> list[tuple[str, Draw]]:
    """How to draw each parameter, in the order in which to do so."""
    ranked: list[tuple[int, str, Draw]] = []
    has_main = False
    for name, parameter in ((parameter.name, parameter) for parameter in parameters):
        keys = (key for key in _DRAWS if key == name or fnmatchcase(f"{operator}:{name}", key))
        if key := min(keys, key=lambda key: ":" not in key, default=None):
            is_flag = isinstance(parameter.default, bool) and key in OPERANDS
            ranked.append((list(_DRAWS).index(key), name, by_default if is_flag else _DRAWS[key]))
        elif not parameter.is_required:
            ranked.append((-1, name, by_default))
        else:
            ranked.append((len(_DRAWS), name, any_operand if has_main else _main_operand))
            has_main = True
    return [(name, draw) for _, name, draw in sorted(ranked, key=lambda each: each[0])]


def _main_operand(c: Choices) -> GeneratedTensor:
    return c.x


def draw_arguments(c: Choices) -> dict[str, Any] | None:
    """Return arguments for a call by name, or None if none could suit the main operand."""
    if c.operator.startswith("logical_") and c.x.dtype != "bool":
        return None  # type inference takes any type, and the lowering refuses it
    for name, draw in _draws(c.operator, tuple(c.parameters.values())):
        c.name = name
        is_needed = c.parameters[c.name].is_required or c.name in ALWAYS_DRAWN
        if is_needed or not c.chance(c.tensors.default_chance):
            try:
                c.chosen[c.name] = draw(c)
            except (ValueError, LookupError, TypeError):  # such as an axis of a scalar
                return None
    if "x2" in c.chosen and c.chance(0.35):
        c.chosen["x1"], c.chosen["x2"] = c["x2"], c["x1"]
    return c.chosen


def validated(
    writer: GraphWriter, operator: str, arguments: Mapping[str, Any], sizes: Sequence[Sizes]
) -> ValidCall | None:
    """Return the call, unless it is ill typed, large, or mostly undefined in a sample run."""
    typed = writer.typed(operator, arguments)
    if typed is None or any(leaf.kind != "tensor" for leaf in typed.type.leaves()):
        return None
    leaves, samples = list(typed.type.leaves()), []
    for number, sample_sizes in enumerate(sizes):
        try:
            given = _sample_of(typed.arguments, number, sample_sizes)
            results = evaluate(typed.operator, given, "float32")
        except (NoDefinition, KeyError):
            return None
        if len(results) != len(leaves) or not all(0 < r.size <= MOST_ELEMENTS for r in results):
            return None
        if number == 0 and not _is_mostly_defined(results[0]):
            return None
        with np.errstate(all="ignore"):
            plain = [np.nan_to_num(np.ma.filled(r, 1), nan=1, posinf=1, neginf=1) for r in results]
            samples.append([np.asarray(r, t.dtype) for r, t in zip(plain, leaves, strict=True)])
        if len(sizes) > 1 and not all(map(_fits, leaves, results, [sample_sizes] * len(leaves))):
            return None  # it holds only at some sizes
    return ValidCall(typed, arguments, list(zip(*samples, strict=True)))


def _sample_of(value: Any, number: int, sizes: Sizes) -> Any:
    if isinstance(value, tuple):
        return tuple(_sample_of(member, number, sizes) for member in value)
    if isinstance(value, GeneratedTensor):
        return value.samples[number]
    return size_of(value, sizes) if isinstance(value, str | Formula) else value


def _is_mostly_defined(result: Array) -> bool:
    is_defined = ~np.ma.getmaskarray(result)
    if not is_float(result.dtype.name):
        return bool(is_defined.all())  # an integer that is left open may be a division by zero
    return bool((is_defined & (np.abs(np.ma.getdata(result)) < _LARGEST_VALUE)).mean() >= 0.5)


def _is_known(leaf: Type) -> bool:
    return leaf.dims is not None and not any(str(dim).startswith("?") for dim in leaf.dims)


def _fits(leaf: Type, result: Array, sizes: Sizes) -> bool:
    try:
        return _is_known(leaf) and tuple(size_of(d, sizes) for d in leaf.dims or ()) == result.shape
    except KeyError:  # a size that no `Formula` can hold
        return False
