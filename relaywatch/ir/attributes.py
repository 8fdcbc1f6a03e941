"""Reads an operator's attributes as plain Python values."""

from __future__ import annotations

from typing import Any

import tvm

from relaywatch.data.operators import Operator
from relaywatch.ir.compat.nodes import field_names


def operator_of(call: Any) -> Operator:
    """Return the operator that a Relax or Relay call applies."""
    return Operator(str(call.op.name), tuple(plain_attributes(call.attrs).items()))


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
