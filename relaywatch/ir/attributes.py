"""Reads an operator's attributes as plain Python values."""

from __future__ import annotations

from typing import Any

import tvm

from relaywatch.data.operators import Operator
from relaywatch.ir.compat.nodes import field_names, identity, kind_of

_INDEX_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}


def operator_of(call: Any) -> Operator:
    """Return the operator that a Relax or Relay call applies."""
    attributes = plain_attributes(call.attrs)
    if "index_map" in attributes:
        attributes["index_map"] = _as_lambda(call.attrs.index_map) or attributes["index_map"]
    return Operator(str(call.op.name), tuple(attributes.items()))


def plain_attributes(attrs: Any) -> dict[str, object]:
    """Return the attributes by name, as numbers, strings and tuples that can be compared."""
    if attrs is None:
        return {}
    return {name: _plain(getattr(attrs, name)) for name in field_names(attrs)}


def _plain(value: Any) -> object:
    if value is None or isinstance(value, bool | int | float):
        return value
    if type(value).__name__ in ("IntImm", "FloatImm"):
        return value.value
    if isinstance(value, tvm.ir.Array):
        return tuple(map(_plain, value))
    return str(value)


def _as_lambda(index_map: Any) -> str | None:
    """Return an index map as Python, the same on every version, if it is plain arithmetic."""
    names = {identity(index): f"i{n}" for n, index in enumerate(index_map.initial_indices)}

    def text(node: Any, is_operand: bool = False) -> str:
        kind = kind_of(node)
        if kind == "IntImm":
            return str(node.value)
        if kind == "Cast":
            return text(node.value, is_operand)
        if kind not in _INDEX_OPERATORS:
            return names[identity(node)]
        formula = f"{text(node.a, True)} {_INDEX_OPERATORS[kind]} {text(node.b, True)}"
        return f"({formula})" if is_operand else formula

    try:
        indices = [text(index) for index in index_map.final_indices]
    except KeyError:  # a symbolic size, or another kind of node
        return None
    comma = "," if len(indices) == 1 else ""
    return f"lambda {', '.join(names.values())}: ({', '.join(indices)}{comma})"
