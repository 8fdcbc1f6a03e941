"""Gives each tensor of a Relax function one name, which TVM's printer then prints as it is.

A variable's own name is only a hint. Passes repeat hints, and the printer adds suffixes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tvm import relax

from relaywatch.ir.relax.nodes import bindings_of, rebuild, to_type
from relaywatch.ir.tir.nodes import kind_of

_RESERVED = ("I", "R", "T", "cls", "Module")


def printed_name(variable: Any) -> str:
    """Return a variable's name with the characters that the printer replaces replaced."""
    return re.sub(rb"\W", b"_", str(variable.name).encode()).decode() or "v"


def with_unique_names(function: Any) -> Any:
    """Return the function with its tensors named as the printer would name them.

    The printer uses a name again once its branch has ended, and this does not. Parameters stay as
    they are, since callers give inputs by their names.
    """
    if not isinstance(function, relax.Function):
        return function
    leaves = (leaf for parameter in function.params for leaf in to_type(parameter.ty).leaves())
    sizes = (dim for leaf in leaves if leaf.kind != "scalar" for dim in leaf.dims or ())
    taken, suffixes = {*_RESERVED, *sizes}, Counter[str]()
    renamed: dict[Any, Any] = {}
    for variable, is_parameter in _variables(function):
        name = hint = printed_name(variable)
        while name in taken:
            suffixes[hint] += 1
            name = f"{hint}_{suffixes[hint]}"
        taken.add(name)
        # A type may mention a variable that holds a shape, and never one that holds tensors.
        if name != variable.name and not is_parameter and _holds_tensors(variable):
            renamed.setdefault(variable, type(variable)(name, variable.ty, variable.span))

    def rebound(binding: Any) -> list[Any]:
        if (variable := renamed.get(binding.var)) is None:
            return [binding]
        if kind_of(binding) == "MatchCast":
            return [relax.MatchCast(variable, binding.value, binding.ty, binding.span)]
        return [relax.VarBinding(variable, binding.value, binding.span)]

    def used(node: Any) -> Any:
        return renamed.get(node, node) if isinstance(node, relax.Var) else node

    return rebuild(function, used, rebound) if renamed else function


def _holds_tensors(variable: Any) -> bool:
    return any(leaf.kind == "tensor" for leaf in to_type(variable.ty).leaves())


def _variables(expr: Any) -> Iterator[tuple[Any, bool]]:
    """Yield the variables in the order in which they are printed, and which are parameters."""
    kind = kind_of(expr)
    if kind == "Function":
        yield from ((parameter, True) for parameter in expr.params)
        yield from _variables(expr.body)
    elif kind == "If":
        yield from _variables(expr.true_branch)
        yield from _variables(expr.false_branch)
    elif kind == "SeqExpr":
        for binding in bindings_of(expr):
            yield binding.var, False
            yield from _variables(binding.value)
