"""Matches the user's inputs to a function's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import numpy as np

from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.signature import Formula, Signature, Sizes, Type, size_of, symbols_of
from relaywatch.data.tensors import Array, Shape, Tensor, Value, describe_type
from relaywatch.errors import UsageError

_LARGEST_SOLVED_SIZE = 1 << 16


@dataclass
class UserInputs:
    """Values by parameter position, and the symbolic sizes that they imply."""

    values: dict[int, Value] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


def fit_inputs(
    inputs: Mapping[str, Any] | tuple[Any, ...], signature: Signature, sizes: Sizes | None = None
) -> UserInputs:
    """Return the inputs by position, in the parameters' types. Raises `UsageError`.

    They must have the symbolic `sizes`. Names that the signature lacks are ignored here, and left
    for `require_known_names`.
    """
    parameters = signature.parameters
    if isinstance(inputs, Mapping):
        placed = {i: inputs[p.name] for i, p in enumerate(parameters) if p.name in inputs}
    else:
        places = [i for i, parameter in enumerate(parameters) if parameter.access != "out"]
        places = places if len(inputs) <= len(places) else list(range(len(parameters)))
        if len(inputs) > len(places):
            raise _misfit(f"{len(inputs)} inputs were given, which is too many", signature)
        placed = dict(zip(places, inputs, strict=False))
    given = UserInputs(sizes=dict(sizes or {}))
    for index, value in placed.items():
        if value is not None:
            try:
                given.values[index] = _fit(value, parameters[index].type, given.sizes)
            except ValueError as error:
                raise _misfit(f"input {parameters[index].name!r} {error}", signature) from None
    return given


def require_known_names(inputs: object, signatures: Sequence[Signature]) -> None:
    """Raise `UsageError` if `inputs` has a name that none of the functions takes."""
    known = [parameter.name for signature in signatures for parameter in signature.parameters]
    for name in inputs if isinstance(inputs, Mapping) and signatures else ():
        if name not in known:
            guess = "".join(
                f" (did you mean {near!r}?)" for near in get_close_matches(name, known, 1)
            )
            raise _misfit(f"there is no input named {name!r}{guess}", signatures[0])


def _misfit(problem: str, signature: Signature) -> UsageError:
    return UsageError(f"Bad `inputs`: {problem}. They must fit {signature}")


def _fit(value: Any, kind: Type, sizes: dict[str, int]) -> Value:
    if kind.kind == "tuple":
        if not isinstance(value, tuple) or len(value) != len(kind.fields):
            raise ValueError(f"must be a tuple of {len(kind.fields)}")
        return tuple(_fit(item, f, sizes) for item, f in zip(value, kind.fields, strict=True))
    array = np.asarray(value)
    if kind.kind == "shape":
        dims = tuple(int(dim) for dim in array.reshape(-1))
        match_dims(dims, kind, sizes, f"is the shape {list(dims)}")
        return Shape(dims)
    if kind.kind == "scalar" or (kind.kind == "opaque" and not isinstance(value, np.ndarray)):
        if array.size != 1:
            raise ValueError("must be a single number")
        scalar: int | float = _converted(array, kind.dtype).item()
        if isinstance(scalar, int) and kind.dims:
            match_dims((scalar,), kind, sizes, f"is {scalar}")
        return scalar
    match_dims(array.shape, kind, sizes, f"is {describe_type(array.dtype.name, array.shape)}")
    is_literal = isinstance(value, int | float)
    return Tensor.of(_converted(array, kind.dtype, is_literal))


def _converted(array: Array, dtype: str, is_literal: bool = True) -> Array:
    """Floats are rounded to the parameter's type. Integers must keep their values."""
    if not dtype or array.dtype == numpy_dtype(dtype):
        return array
    is_same_kind = is_float(dtype) == is_float(array.dtype.name) and dtype != "bool"
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(dtype))
    if not (is_same_kind or is_literal):
        raise ValueError(f"has dtype {array.dtype.name}, not {dtype}; convert it with astype")
    if not is_float(dtype) and not np.array_equal(converted, array):
        raise ValueError(f"has values that {dtype} cannot hold")
    return converted


def match_dims(shape: tuple[int, ...], kind: Type, sizes: dict[str, int], what: str) -> None:
    """Add the sizes that a shape implies. A misfit raises `ValueError`, starting with `what`."""
    if kind.dims is None:
        return
    if len(shape) != len(kind.dims):
        raise ValueError(f"{what}, not {kind}")
    pairs = sorted(zip(kind.dims, shape, strict=True), key=lambda p: isinstance(p[0], Formula))
    for dim, size in pairs:
        unknown = sorted({symbol for symbol in symbols_of(dim) if symbol not in sizes})
        if isinstance(dim, str) and unknown:
            sizes[dim] = size
        elif len(unknown) == 1:
            trials = ({**sizes, unknown[0]: n} for n in range(1, _LARGEST_SOLVED_SIZE))
            sizes.update(next((trial for trial in trials if size_of(dim, trial) == size), {}))
        elif not unknown and size_of(dim, sizes) != size:
            known = f" with {dim} = {size_of(dim, sizes)}" if not isinstance(dim, int) else ""
            raise ValueError(f"{what}, not {kind}{known}")
