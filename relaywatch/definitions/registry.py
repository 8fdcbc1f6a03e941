"""Holds the definitions by operator name, and calls one with a call's arguments and attributes.

A definition is a plain function. Its positional parameters are the call's arguments, and its
keyword-only ones are the attributes, under TVM's names. It may also ask for these two:

- `working`, the name of the float type to compute in.
- `resolution`, the machine epsilon of the least precise float argument, as it was given.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from relaywatch.data.dtypes import epsilon, is_float, narrowest
from relaywatch.data.operators import Operator
from relaywatch.data.tensors import Array
from relaywatch.definitions.index_limits import IndexLimits

# An array, a masked array, or the scalar that NumPy gives in place of an array with no axes.
Values: TypeAlias = Any
Ints: TypeAlias = Sequence[int]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class NoDefinition(Exception):
    """Nothing says what this call gives. The message says why."""


class InvalidIndex(NoDefinition):
    """An index is out of range, and that leaves the whole result open."""


@dataclass(frozen=True)
class Definition:
    """One operator's function, and what it leaves open, in the words of the manual."""

    function: Callable[..., Any]
    leaves_open: str = ""
    converts: bool = True  # if not, floats arrive as given, which spares a copy of a large table
    indices: IndexLimits | None = None
    only_ties: bool = False  # on finite arguments, all that it masks is which way a tie goes

    @cached_property
    def signature(self) -> inspect.Signature:
        """The function's parameters."""
        return inspect.signature(self.function)


DEFINITIONS: dict[str, Definition] = {}


def define(
    *names: str,
    leaves_open: str = "",
    converts: bool = True,
    indices: IndexLimits | None = None,
    only_ties: bool = False,
) -> Callable[[_Function], _Function]:
    """Register a function under TVM's full names for operators, and return it unchanged."""

    def register(function: _Function) -> _Function:
        for name in names:
            if name in DEFINITIONS:
                raise ValueError(f"{name} is defined twice")
            DEFINITIONS[name] = Definition(function, leaves_open, converts, indices, only_ties)
        return function

    return register


def require(condition: object, case: str) -> None:
    """Raise `NoDefinition` unless `condition` holds. `case` completes "not defined for ..."."""
    if not condition:
        raise NoDefinition(f"it is not defined for {case}")


def require_in_range(indices: Values, length: int) -> None:
    """Raise `InvalidIndex` unless every index is from 0 to `length - 1`."""
    if not ((indices >= 0) & (indices < length)).all():
        raise InvalidIndex("it is not defined for an index outside its axis")


def require_one_of(attribute: str, value: object, *known: object) -> None:
    """Raise `NoDefinition` for a value of an attribute that the definition does not know."""
    require(value in known, f"{attribute}={value!r}")


def is_defined(name: str) -> bool:
    """Whether the operator with this name in TVM has a definition."""
    return name in DEFINITIONS


def leaves_only_ties_open(name: str, arguments: Sequence[Array]) -> bool:
    """Whether all that the definition masks, for these arguments, is which way a tie goes."""
    floats = (each for each in arguments if is_float(each.dtype.name))
    return DEFINITIONS[name].only_ties and all(np.isfinite(each).all() for each in floats)


def index_limits_of(
    name: str, shapes: Sequence[Ints], attributes: Mapping[str, object]
) -> Mapping[int, int]:
    """Return the limit of each index argument of a call, as `index_limits.py` describes."""
    definition = DEFINITIONS.get(name)
    try:
        return definition.indices(shapes, attributes) if definition and definition.indices else {}
    except (IndexError, ValueError):  # an argument's rank is not known
        return {}


def evaluate(operator: Operator, arguments: Sequence[Any], working: str) -> tuple[Array, ...]:
    """Return the tensors that a call gives, with the elements that are left open masked.

    `arguments` are read-only arrays, numbers, strings, None, and tuples of them; a shape is a tuple
    of integers. Floats are converted to `working`, which is float32 or float64, and the caller
    rounds the results to their declared types. A NaN in a result is open. A result may be a view of
    an argument. Raises `NoDefinition`.
    """
    definition = DEFINITIONS.get(operator.name)
    if definition is None:
        raise NoDefinition(f"{operator.short_name} has no definition")
    keywords = _keywords(definition, operator, arguments, working)
    try:
        with np.errstate(all="ignore"):
            given = _converted(tuple(arguments), working) if definition.converts else arguments
            results = definition.function(*given, **keywords)
            tensors = results if isinstance(results, tuple | list) else (results,)
            return tuple(_converted(np.asanyarray(tensor), working) for tensor in tensors)
    except (ValueError, IndexError, TypeError, ArithmeticError) as error:
        # These are how NumPy refuses shapes, axes and types that do not fit together.
        raise NoDefinition(f"it is not defined for these arguments ({error})") from error


def _keywords(
    definition: Definition, operator: Operator, arguments: Sequence[Any], working: str
) -> dict[str, Any]:
    parameters = definition.signature.parameters
    keywords: dict[str, Any] = dict(operator.attrs)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in keywords:
        require(takes_any or name in parameters, f"the attribute {name}")
    if "working" in parameters:
        keywords["working"] = working
    if "resolution" in parameters:
        keywords["resolution"] = epsilon(narrowest(_types(arguments)) or "float32")
    return keywords


def _types(arguments: Sequence[Any]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _types(argument)
        elif isinstance(argument, np.ndarray):
            yield argument.dtype.name


def _converted(value: Any, working: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_converted(each, working) for each in value)
    if isinstance(value, np.ndarray) and is_float(value.dtype.name):
        return value.astype(working, copy=False)
    return value
