"""Legalizes operators, including those that passes produce but stock TVM cannot build."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import tvm
from tvm import relax, te, topi

from relaywatch.data.signature import Type
from relaywatch.definitions import is_defined
from relaywatch.ir.relax.nodes import to_type

_Rule: TypeAlias = Callable[[Any, Any], Any]
# A reshape may have become a view on purpose, and a copy would hide aliasing bugs.
_SKIPPED = ["relax.reshape"]


def legalize(module: Any) -> Any:
    """Apply `LegalizeOps`. A call is left as it is, to run by its definition, if its rule raises or
    gives another shape than the operator does.
    """
    try:
        return relax.transform.LegalizeOps(_rules(_unless_reshaped), skip_ops=_SKIPPED)(module)
    except Exception:  # the rules are Python, and raise anything
        return relax.transform.LegalizeOps(_rules(_or_unchanged), skip_ops=_SKIPPED)(module)


@cache
def _rules(guard: Callable[[_Rule, Any, Any], Any]) -> dict[str, _Rule]:
    names = (name for name in tvm.ir.Op.list_op_names() if _stock_rule(name) is not None)
    rules = {**dict.fromkeys(names, _stock), **_own_rules()}
    return {name: partial(guard, rule) for name, rule in rules.items()}


def _unless_reshaped(rule: _Rule, builder: Any, call: Any) -> Any:
    lowered = _in_declared_types(rule, builder, call)
    pairs = zip(to_type(call.ty).leaves(), to_type(lowered.ty).leaves(), strict=False)
    is_reshaped = any(_contradict(*pair) for pair in pairs)
    return call if is_reshaped and is_defined(str(call.op.name)) else lowered


def _contradict(first: Type, second: Type) -> bool:
    """Whether no tensor has both shapes. A symbolic size may be written in several ways."""
    if first.dims is None or second.dims is None:
        return False
    sizes = zip(first.dims, second.dims, strict=False)
    differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    return differs or len(first.dims) != len(second.dims)


def _or_unchanged(rule: _Rule, builder: Any, call: Any) -> Any:
    try:
        lowered = _in_declared_types(rule, builder, call)
    except Exception:
        return call
    # A result of another type would make the operators that use it raise.
    return lowered if to_type(lowered.ty) == to_type(call.ty) else call


def _own_rules() -> dict[str, _Rule]:
    return {
        "relax.nn.conv2d": _conv2d,
        "relax.ewise_fma": _fused_multiply_add,
        "relax.wrap_param": lambda _, call: relax.op.astype(call.args[0], call.attrs.dtype),
        "relax.builtin.stop_lift_params": lambda _, call: call.args[0],
    }


def _stock_rule(name: str) -> Any:
    return tvm.ir.Op.get(name).get_attr("FLegalize")


def _stock(builder: Any, call: Any) -> Any:
    return _stock_rule(call.op.name)(builder, call)


def _in_declared_types(rule: _Rule, builder: Any, call: Any) -> Any:
    """Apply a rule, and cast what it gives, since a result of another type breaks what uses it.

    TVM's own rules give float32 for a narrower `batch_norm`, and int64 for a mean of integers.
    """
    lowered = builder.normalize(rule(builder, call))
    wanted, given = ([leaf.dtype for leaf in to_type(each.ty).leaves()] for each in (call, lowered))
    if wanted == given or len(wanted) != len(given) or not all((*wanted, *given)):
        return lowered
    results = builder.emit(lowered)
    if to_type(lowered.ty).kind != "tuple":
        return builder.normalize(builder.call_te(topi.cast, results, wanted[0]))
    items = [builder.emit(relax.TupleGetItem(results, index)) for index in range(len(wanted))]
    casts = [builder.emit_te(topi.cast, *pair) for pair in zip(items, wanted, strict=True)]
    return builder.normalize(relax.Tuple(casts))


def _fused_multiply_add(builder: Any, call: Any) -> Any:
    return builder.call_te(lambda a, b, c: a * b + c, *call.args, primfunc_name_hint="ewise_fma")


def _conv2d(builder: Any, call: Any) -> Any:
    """Lower a convolution in a blocked layout, such as NCHW4c, by way of the plain layout."""
    attrs = call.attrs
    layouts = [str(attrs.data_layout), str(attrs.kernel_layout), str(attrs.out_layout)]
    is_plain = all(len(layout) == 4 for layout in layouts) and layouts[0] == layouts[2]
    if is_plain or call.ty.shape is None:
        return _stock(builder, call)
    geometry = [[int(n) for n in field] for field in (attrs.strides, attrs.padding, attrs.dilation)]

    def convolve(data: Any, kernel: Any) -> Any:
        data, kernel = _unblock(data, layouts[0], "NCHW"), _unblock(kernel, layouts[1], "OIHW")
        out_dtype = str(call.ty.dtype)
        plain = topi.nn.conv(data, kernel, *geometry, int(attrs.groups), "NCHW", "OIHW", out_dtype)
        return _block(plain, layouts[2], list(call.ty.shape.values))

    return builder.call_te(convolve, *call.args, primfunc_name_hint="conv2d")


def _axes(layout: str) -> tuple[list[str], dict[str, int]]:
    """Parse a layout. For "NCHW4c", return N, C, H, W, c, and the size of the block of C."""
    parts = re.findall(r"(\d*)([A-Za-z])", layout)
    return [axis for _, axis in parts], {axis.upper(): int(size) for size, axis in parts if size}


def _unblock(tensor: Any, layout: str, plain: str) -> Any:
    axes, blocks = _axes(layout)

    def element(*indices: Any) -> Any:
        at = dict(zip(plain, indices, strict=True))
        for axis, size in blocks.items():
            at[axis], at[axis.lower()] = at[axis] // size, at[axis] % size
        return tensor(*(at[axis] for axis in axes))

    shape = [tensor.shape[axes.index(axis)] * blocks.get(axis, 1) for axis in plain]
    return te.compute(shape, element, name="unblocked")


def _block(tensor: Any, layout: str, shape: list[Any]) -> Any:
    axes, blocks = _axes(layout)

    def element(*indices: Any) -> Any:
        at = dict(zip(axes, indices, strict=True))
        for axis, size in blocks.items():
            at[axis] = at[axis] * size + at[axis.lower()]
        return tensor(*(at[axis] for axis in "NCHW"))

    return te.compute(shape, element, name="blocked")
