"""Reads, walks and compares the nodes of TIR, and those that all IRs share, on every version."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import tvm

from relaywatch.ir.compat.features import (
    has_buffer_variables,
    has_loop_steps,
    has_split_tir,
    has_tvm_ffi,
    has_typed_expressions,
    has_without_attr,
)

# The subpackages of `tvm` that hold TIR. The first has the nodes, and each has a `transform`.
TIR_PACKAGES = ("tirx", "s_tir") if has_split_tir() else ("tir",)
tir: Any = import_module(f"tvm.{TIR_PACKAGES[0]}")


def kind_of(node: Any) -> str:
    """Return the name of a node's class. The class itself moves from version to version."""
    return type(node).__name__


def node_class(package: Any, name: str, name_in_ir: str | None = None) -> Any:
    """Return a class of `package`, or the one in `tvm.ir` that took its place in 0.26 or 0.27."""
    return getattr(package, name, None) or getattr(tvm.ir, name_in_ir or name)


def find_pass(name: str) -> Any | None:
    """Return the factory of a TIR pass, or None if this version does not have that pass."""
    homes = (import_module(f"tvm.{package}").transform for package in TIR_PACKAGES)
    return next((getattr(home, name) for home in homes if hasattr(home, name)), None)


def post_order(root: Any) -> list[Any]:
    """Return the nodes of a TIR statement or expression, children first."""
    found: list[Any] = []
    if hasattr(tir, "stmt_functor"):  # up to 0.26
        tir.stmt_functor.post_order_visit(root, found.append)
    else:
        import tvm_ffi

        tvm_ffi.structural_walk(root, ((tir.Stmt, tvm.ir.Expr), found.append))
    return found


def rewrite(body: Any, kinds: Sequence[str], change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each TIR node of the given kinds, children first."""
    if hasattr(tir, "stmt_functor"):  # up to 0.26
        shared = {"Call": "ir.Call"} if has_typed_expressions() else {}
        keys = [shared.get(kind, f"{TIR_PACKAGES[0]}.{kind}") for kind in kinds]
        return tir.stmt_functor.ir_transform(body, None, change, keys)
    import tvm_ffi

    return tvm_ffi.structural_map(body, (tuple(node_class(tir, kind) for kind in kinds), change))


def structural_hash(node: Any, *, map_free_vars: bool = False) -> int:
    """Return TVM's structural hash of a node, which is the same in every process."""
    return int(_structural().structural_hash(node, map_free_vars))


def structural_equal(first: Any, second: Any, *, map_free_vars: bool = False) -> bool:
    """Whether TVM finds two nodes structurally equal."""
    return bool(_structural().structural_equal(first, second, map_free_vars))


def _structural() -> Any:
    if hasattr(tvm.ir, "structural_hash"):  # up to 0.24
        return tvm.ir
    import tvm_ffi

    return tvm_ffi


def identity(node: Any) -> int:
    """Return a dictionary key for one object. The node cannot be one, since its `==` builds IR."""
    return int(node.__chandle__()) if has_tvm_ffi() else hash(node)


def variable_name(variable: Any) -> str:
    """Return the name of a local or a global variable, of any IR."""
    return str(getattr(variable, "name_hint", None) or variable.name)


def field_names(attrs: Any) -> list[str]:
    """Return the names of an operator's attributes."""
    info = getattr(type(attrs), "__tvm_ffi_type_info__", None)
    if info is not None:
        return [str(field.name) for field in info.fields]
    if hasattr(attrs, "keys"):
        return [str(key) for key in attrs.keys()]  # noqa: SIM118
    return sorted(set(dir(attrs)) - set(dir(type(attrs))))  # it has no Python class of its own


def dtype_of(expr: Any) -> str:
    """Return the type of a TIR expression, such as "float32x4"."""
    return str(expr.ty if has_typed_expressions() else expr.dtype)


def pointer_type(pointer: Any) -> Any:
    """Return the result type to give a call that returns `pointer`."""
    return pointer.ty if has_typed_expressions() else "handle"


def buffer_of(access: Any) -> Any:
    """Return the buffer of a load, a store or a region."""
    return access.source if kind_of(access) in ("TensorLoad", "TensorRegion") else access.buffer


def buffer_type(buffer: Any) -> Any:
    """Return the object that has a buffer's `dtype`, `shape` and `strides`."""
    return buffer.ty if has_buffer_variables() else buffer


def buffer_variable(buffer: Any) -> Any:
    """Return the variable that stands for a buffer's memory."""
    return buffer if has_buffer_variables() else buffer.data


def parameter_buffers(function: Any) -> list[Any | None]:
    """Return the buffer of each parameter of a PrimFunc: None for a scalar or a bare pointer."""
    if has_buffer_variables():
        return [p if kind_of(p.ty) == "BufferType" else None for p in function.params]
    return [function.buffer_map.get(parameter) for parameter in function.params]


def with_buffer_parameter(function: Any, buffer: Any) -> Any:
    """Return a PrimFunc that takes `buffer` after its other parameters."""
    parameters = [*function.params, buffer]
    if has_buffer_variables():
        return tir.PrimFunc(parameters, function.body, function.ret_type, attrs=function.attrs)
    return tir.PrimFunc(
        parameters, function.body, function.ret_type, dict(function.buffer_map), function.attrs
    )


def load_kind() -> str:
    """Return the kind of the node that reads a buffer."""
    return "TensorLoad" if hasattr(tvm.ir, "TensorLoad") else "BufferLoad"


def new_analyzer() -> Any:
    """Return TVM's analyzer of integer expressions."""
    return (getattr(tvm, "arith", None) or import_module("tvm.sym")).Analyzer()


def with_loop_kind(loop: Any, kind: int) -> Any:
    """Return the loop with another `ForKind`, and without its thread binding or annotations."""
    step = {"step": loop.step} if has_loop_steps() else {}
    return tir.For(loop.loop_var, loop.min, loop.extent, kind, loop.body, **step)


def without_attributes(function: Any, keys: Sequence[str]) -> Any:
    """Return a PrimFunc without these attributes, which it need not have."""
    if has_without_attr():
        for key in keys:
            function = function.without_attr(key)
        return function
    attributes = () if function.attrs is None else function.attrs.items()
    kept = {str(key): value for key, value in attributes if str(key) not in keys}
    bare = tir.PrimFunc(function.params, function.body, function.ret_type, function.buffer_map)
    return bare.with_attr(kept)
