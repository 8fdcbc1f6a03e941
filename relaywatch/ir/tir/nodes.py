"""One way to walk and rewrite TIR on every TVM version."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import tvm

from relaywatch.data.signature import Dim, Formula
from relaywatch.ir.compat.features import has_tirx

tir: Any = importlib.import_module("tvm.tirx" if has_tirx() else "tvm.tir")
_PREFIX = "tirx" if has_tirx() else "tir"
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


def kind_of(node: Any) -> str:
    return type(node).__name__


def find_pass(name: str) -> Any | None:
    """The factory of a TIR pass, in whichever package this TVM keeps it."""
    homes = [tir.transform]
    if has_tirx():
        homes.append(importlib.import_module("tvm.s_tir").transform)
    return next((getattr(home, name) for home in homes if hasattr(home, name)), None)


def post_order(root: Any) -> list[Any]:
    found: list[Any] = []
    if hasattr(tir, "stmt_functor"):
        tir.stmt_functor.post_order_visit(root, found.append)
    else:
        import tvm_ffi

        tvm_ffi.structural_walk(root, ((tir.Stmt, tvm.ir.Expr), found.append))
    return found


def rewrite(body: Any, kinds: Sequence[str], change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each node of the given kinds, children first."""
    if hasattr(tir, "stmt_functor"):
        keys = [
            "ir.Call" if kind == "Call" and has_tirx() else f"{_PREFIX}.{kind}" for kind in kinds
        ]
        return tir.stmt_functor.ir_transform(body, None, change, keys)
    import tvm_ffi

    classes = tuple(getattr(tir, kind, None) or getattr(tvm.ir, kind) for kind in kinds)
    return tvm_ffi.structural_map(body, (classes, change))


def identity(node: Any) -> int:
    """A key for one object. `==` on expressions builds IR."""
    return int(node.__chandle__()) if has_tirx() else hash(node)


def buffer_of(access: Any) -> Any:
    """The buffer of a load, a store or a region."""
    return access.source if kind_of(access) in ("TensorLoad", "TensorRegion") else access.buffer


def buffer_type(buffer: Any) -> Any:
    """The object that has a buffer's `dtype`, `shape` and `strides`."""
    return buffer.ty if has_tirx() else buffer


def dtype_of(expr: Any) -> str:
    return str(expr.ty if has_tirx() else expr.dtype)


def parameter_buffers(function: Any) -> list[Any | None]:
    """The buffer of each parameter; None for a scalar or a bare pointer."""
    if has_tirx():
        return [p if kind_of(p.ty) == "BufferType" else None for p in function.params]
    return [function.buffer_map.get(parameter) for parameter in function.params]


def attribute(function: Any, key: str) -> Any | None:
    attrs = function.attrs
    return attrs[key] if attrs is not None and key in attrs.keys() else None  # noqa: SIM118


def is_packed(function: Any) -> bool:
    """Whether MakePackedAPI has been here, after which the parameters say nothing."""
    return int(attribute(function, "calling_conv") or 0) != 0


def is_device_kernel(function: Any) -> bool:
    """Whether it is the device's half of a kernel that has been split."""
    return int(attribute(function, "calling_conv") or 0) == _DEVICE_LAUNCH or bool(
        attribute(function, f"{_PREFIX}.is_global_func")
    )


def to_dim(expr: Any) -> Dim:
    kind = kind_of(expr)
    if kind in ("int", "IntImm"):
        return int(expr)
    if kind == "Cast":
        return to_dim(expr.value)
    if kind in _OPERATORS:
        return Formula(_OPERATORS[kind], to_dim(expr.a), to_dim(expr.b))
    return str(expr.name) if kind in ("Var", "SizeVar") else str(expr)
