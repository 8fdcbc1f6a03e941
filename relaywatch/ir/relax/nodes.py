"""Reads and rebuilds Relax nodes without normalising them.

TVM's own mutators infer types again, which can raise on an ill-formed module or repair it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tvm import relax

from relaywatch.data.signature import Dim, Type
from relaywatch.ir.compat.arrays import is_tvm_tensor
from relaywatch.ir.compat.nodes import node_class
from relaywatch.ir.tir.nodes import kind_of, to_dim

KERNEL_CALLS = ("relax.call_tir", "relax.call_tir_inplace", "relax.call_tir_with_grad")
PACKED_CALLS = ("relax.call_dps_packed", "relax.call_pure_packed", "relax.call_inplace_packed")
_Constant: Any = node_class(relax, "Constant", "GenericConst")
_StringImm: Any = node_class(relax, "StringImm")


def constant_data(expr: Any) -> Any | None:
    """Return the TVM tensor of a constant, or None for any other node."""
    if not isinstance(expr, _Constant):
        return None
    data = expr.data if kind_of(expr) == "Constant" else expr.value
    return data if is_tvm_tensor(data) else None


def constant_like(expr: Any, data: Any) -> Any:
    """Return a constant that holds `data` but has the type of `expr`."""
    return _Constant(data, expr.ty)


def packed_call(name: str, label: str, arguments: list[Any], result: Any | None = None) -> Any:
    """Return a call of the registered function `name`, whose first argument is `label`."""
    result = relax.TupleType([]) if result is None else result
    call = relax.Call(relax.ExternFunc(name), [_StringImm(label), *arguments], None, [result])
    return _typed(call, result)


def discard(call: Any) -> Any:
    """Return a binding that makes the call and ignores its result."""
    return relax.VarBinding(relax.Var("_", call.ty), call)


def op_name(call: Any) -> str | None:
    """Return the name of the operator that a node calls, or None if it calls none."""
    return str(call.op.name) if kind_of(call) == "Call" and kind_of(call.op) == "Op" else None


def callee_and_arguments(call: Any) -> tuple[Any, list[Any]]:
    """Return a call's real callee and arguments, looking through `call_tir` and the like."""
    name = op_name(call)
    if name in (*KERNEL_CALLS, "relax.call_dps_packed"):
        packed = call.args[1]
        return call.args[0], list(packed.fields) if kind_of(packed) == "Tuple" else [packed]
    if name in PACKED_CALLS:
        return call.args[0], list(call.args)[1:]
    return call.op, list(call.args)


def callee_name(callee: Any) -> str:
    """Return the name of an operator, a global function or an external function."""
    field = {"GlobalVar": "name_hint", "ExternFunc": "global_symbol"}.get(kind_of(callee), "name")
    return str(getattr(callee, field, "function"))


def bindings_of(body: Any) -> Iterator[Any]:
    """Yield the bindings of a function's body in order, without those nested in them."""
    for block in body.blocks if kind_of(body) == "SeqExpr" else ():
        yield from block.bindings


def to_type(ty: Any) -> Type:
    """Convert a Relax type to a `Type`. An unknown dimension gets a name such as `?0`."""
    kind = kind_of(ty)
    if kind == "TupleType":
        return Type("tuple", fields=tuple(map(to_type, ty.fields)))
    if kind == "PrimType":
        return Type("scalar", str(ty))
    if kind not in ("TensorType", "ShapeType"):
        return Type("opaque")
    shape = ty if kind == "ShapeType" else ty.shape
    if shape is not None and kind_of(shape) != "ShapeExpr" and kind == "TensorType":
        shape = shape.ty  # a variable that holds the shape
    dims: tuple[Dim, ...] | None
    if shape is not None and shape.values is not None:
        dims = tuple(map(to_dim, shape.values))
    else:
        dims = None if ty.ndim < 0 else tuple(f"?{axis}" for axis in range(ty.ndim))
    if kind == "ShapeType":
        return Type("shape", dims=dims)
    dtype = "" if ty.dtype is None else str(ty.dtype)
    return Type("tensor", "" if dtype == "void" else dtype, dims)


def rebuild(
    expr: Any,
    leaf: Callable[[Any], Any] = lambda node: node,
    expand: Callable[[Any], list[Any]] = lambda binding: [binding],
) -> Any:
    """Return `expr` with each leaf mapped by `leaf`, and each binding expanded by `expand`."""

    def visit_all(nodes: Any) -> list[Any] | None:
        old = list(nodes)
        new = [visit(node) for node in old]
        return None if all(a is b for a, b in zip(old, new, strict=True)) else new

    def visit_binding(binding: Any) -> list[Any]:
        if parts := visit_all([binding.value]):
            if kind_of(binding) == "MatchCast":
                return expand(relax.MatchCast(binding.var, parts[0], binding.ty, binding.span))
            return expand(relax.VarBinding(binding.var, parts[0], binding.span))
        return expand(binding)

    def visit(node: Any) -> Any:
        kind, new = kind_of(node), None
        if kind == "Call":
            if parts := visit_all([node.op, *node.args]):
                new = relax.Call(parts[0], parts[1:], node.attrs, list(node.ty_args), node.span)
        elif kind == "Tuple":
            if parts := visit_all(node.fields):
                new = relax.Tuple(parts, node.span)
        elif kind == "TupleGetItem":
            if parts := visit_all([node.tuple_value]):
                new = relax.TupleGetItem(parts[0], node.index, node.span)
        elif kind == "If":
            if parts := visit_all([node.cond, node.true_branch, node.false_branch]):
                new = relax.If(*parts, node.span)
        elif kind == "SeqExpr":
            blocks = [
                type(block)([item for old in block.bindings for item in visit_binding(old)])
                for block in node.blocks
            ]
            new = relax.SeqExpr(blocks, visit(node.body), node.span)
        elif kind == "Function":
            body = visit(node.body)
            return relax.Function(node.params, body, node.ret_ty, node.is_pure, node.attrs)
        else:
            return leaf(node)
        return node if new is None else _typed(new, node.ty)

    return visit(expr)


def names_used(function: Any) -> list[str]:
    """Return the names of the global and the external functions that a function mentions."""
    names = []

    def note(node: Any) -> Any:
        if kind_of(node) in ("GlobalVar", "ExternFunc"):
            names.append(callee_name(node))
        return node

    rebuild(function, note)
    return names


def replace_constants(function: Any, data_for: Callable[[Any], Any | None]) -> Any:
    """Return the function with each constant's data replaced, unless `data_for` gives None."""

    def replaced(node: Any) -> Any:
        data = constant_data(node)
        new = None if data is None else data_for(data)
        return node if new is None else constant_like(node, new)

    return rebuild(function, replaced)


def _typed(expr: Any, ty: Any) -> Any:
    if _is_missing(expr.ty) and not _is_missing(ty):
        relax.expr._update_type(expr, ty)
    return expr


def _is_missing(ty: Any) -> bool:
    return ty is None or bool(ty.is_missing())
