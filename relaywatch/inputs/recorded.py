"""Turns a call that was made on a built module into inputs for that module's original."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from relaywatch.data.calls import RecordedCall
from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.graph import ValueConstraint
from relaywatch.data.signature import Signature, Sizes, Type
from relaywatch.data.tensors import Shape, Tensor, Value
from relaywatch.inputs.argument_sets import call_sizes, make_argument_sets
from relaywatch.inputs.fit import UserInputs, match_dims
from relaywatch.inputs.generate import CannotGenerate, Style
from relaywatch.inputs.signature_changes import ArgumentMap, Bindings


def original_inputs(
    call: RecordedCall,
    maps: Sequence[ArgumentMap],
    bindings: Bindings,
    latest: Mapping[str, tuple[Value, ...]],
) -> tuple[tuple[Value, ...], Sizes] | None:
    """Return the inputs for `maps[0]` and their symbolic sizes, or None if the call fits no map.

    The last map that it fits is taken to be the one that it was made on. `latest` has the
    arguments of each function's latest call, from which lifted weights get their sources.
    """
    signature = maps[0].signature
    for argument_map in reversed(maps):
        try:
            placed = _placed(call, argument_map.signature)
            values = argument_map.inputs_behind(placed, latest)
            return _completed(signature, values, bindings)
        except (ValueError, CannotGenerate):
            continue
    return None


def _placed(call: RecordedCall, signature: Signature) -> dict[int, Value]:
    """The arguments by position. Raises `ValueError` unless they fit."""
    names = [parameter.name for parameter in signature.parameters]
    placed = dict(zip(range(len(names)), call.arguments, strict=not call.names))
    sizes: dict[str, int] = {}
    if call.names:
        # A graph executor lists the constants that the build has made among its inputs.
        pairs = zip(call.names, call.arguments, strict=True)
        placed = {names.index(n): v for n, v in pairs if n in names or not re.fullmatch(r"p\d+", n)}
    for index, value in placed.items():
        _match(value, signature.parameters[index].type, sizes)
    return placed


def _completed(
    signature: Signature, values: Mapping[int, Value], bindings: Bindings
) -> tuple[tuple[Value, ...], Sizes]:
    """Adds what passes have bound, and generates the parameters that they have dropped unused."""
    given = UserInputs()
    for index, value in values.items():
        kind = signature.parameters[index].type
        if (
            isinstance(value, Tensor)
            and kind.dtype
            and numpy_dtype(kind.dtype) != value.array.dtype
        ):
            value = Tensor.of(value.array.astype(numpy_dtype(kind.dtype)))  # a pass narrows it
        _match(value, kind, given.sizes)
        given.values[index] = value
    if any(given.sizes.get(name, size) != size for name, size in bindings.sizes.items()):
        raise ValueError("a pass binds another size")
    sizes = call_sizes(signature, given, bindings, Style())
    anything = [ValueConstraint()] * len(signature.parameters)
    sets = make_argument_sets(signature, given, bindings, anything, 0, Style(), sizes)
    return sets.inputs[0], sizes[0]


def _match(value: Value, kind: Type, sizes: dict[str, int]) -> None:
    """Adds the sizes that a value implies. Raises `ValueError` unless it has exactly this type."""
    if kind.kind == "tuple" and isinstance(value, tuple):
        for member, field in zip(value, kind.fields, strict=True):
            _match(member, field, sizes)
    elif kind.kind == "tensor" and isinstance(value, Tensor):
        if kind.dtype and numpy_dtype(kind.dtype).name != value.dtype:
            raise ValueError(value.dtype)
        match_dims(value.shape, kind, sizes, "")
    elif kind.kind == "shape" and isinstance(value, Shape):
        match_dims(value.dims, kind, sizes, "")
    elif kind.kind == "scalar" and isinstance(value, int | float):
        if isinstance(value, int) and kind.dims:
            match_dims((value,), kind, sizes, "")
    elif kind.kind != "opaque":
        raise ValueError(kind.kind)
