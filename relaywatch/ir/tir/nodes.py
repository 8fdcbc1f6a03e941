"""Reads TIR nodes. It also exports the shims of `compat/nodes.py`, so that one import serves."""

from __future__ import annotations

from typing import Any

from relaywatch.data.signature import Dim, Formula
from relaywatch.ir.compat.nodes import (
    TIR_PACKAGES,
    buffer_of,
    buffer_type,
    buffer_variable,
    dtype_of,
    find_pass,
    identity,
    kind_of,
    parameter_buffers,
    post_order,
    rewrite,
    tir,
)

__all__ = [
    "BLOCKS",
    "LOADS",
    "as_int64",
    "attribute",
    "buffer_of",
    "buffer_type",
    "buffer_variable",
    "dtype_of",
    "find_pass",
    "identity",
    "is_device_kernel",
    "is_packed",
    "kind_of",
    "parameter_buffers",
    "post_order",
    "rewrite",
    "tir",
    "to_dim",
]

_OPERATORS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "FloorDiv": "//",
    "Div": "//",
    "FloorMod": "%",
    "Mod": "%",
    "Min": "min",
    "Max": "max",
}
_DEVICE_LAUNCH = 2
LOADS = ("TensorLoad", "BufferLoad")
BLOCKS = ("SBlock", "Block")


def as_int64(value: Any) -> Any:
    """Return an integer or an integer expression as an int64 one. A constant stays a constant."""
    if isinstance(value, int) or kind_of(value) == "IntImm":
        return tir.const(int(value), "int64")
    return value if dtype_of(value) == "int64" else tir.Cast("int64", value)


def attribute(function: Any, key: str) -> Any | None:
    """Return an attribute of a function of any IR, or None."""
    attrs = function.attrs
    return attrs[key] if attrs is not None and key in attrs.keys() else None  # noqa: SIM118


def is_packed(function: Any) -> bool:
    """Whether MakePackedAPI has been applied, after which the parameters describe no tensors."""
    return int(attribute(function, "calling_conv") or 0) != 0


def is_device_kernel(function: Any) -> bool:
    """Whether it is the device's half of a kernel that has been split."""
    return int(attribute(function, "calling_conv") or 0) == _DEVICE_LAUNCH or bool(
        attribute(function, f"{TIR_PACKAGES[0]}.is_global_func")
    )


def to_dim(expr: Any) -> Dim:
    """Convert a size to a number, a name or a `Formula`."""
    kind = kind_of(expr)
    if kind in ("int", "IntImm"):
        return int(expr)
    if kind == "Cast":
        return to_dim(expr.value)
    if kind in _OPERATORS:
        return Formula(_OPERATORS[kind], to_dim(expr.a), to_dim(expr.b))
    return str(expr.name) if kind in ("Var", "SizeVar") else str(expr)
