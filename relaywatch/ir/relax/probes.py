"""Inserts calls that pass each binding's arguments and result to the runtime."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import tvm
from tvm import relax

from relaywatch.data.graph import Site
from relaywatch.data.operators import Operator
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.relax.names import printed_name
from relaywatch.ir.relax.nodes import (
    KERNEL_CALLS,
    callee_and_arguments,
    callee_name,
    discard,
    names_used,
    op_name,
    packed_call,
    rebuild,
    to_type,
)
from relaywatch.ir.tir.nodes import kind_of

BEFORE, AFTER = "relaywatch.before", "relaywatch.after"
BEGIN_OPERATOR, END_OPERATOR = "relaywatch.begin_operator", "relaywatch.end_operator"
IN_PLACE_MARK = "*"  # ends the label of a kernel that is given its results as arguments
_HOUSEKEEPING = ("alloc_", "kill_", "null_value", "vm.builtin.check_", "vm.builtin.match_")
_NO_COMPUTATION = ("call_", "invoke_", "builtin.", "memory.", "vm.", "hint_on_device", "to_vdevice")


class ProbedCall(NamedTuple):
    """A call of an operator, and the types that it declares for its results."""

    operator: Operator
    site: Site
    dtypes: tuple[str, ...]


def add_probes(module: Any) -> tuple[Any, list[Site]]:
    """Return the module with probes, and their sites. A probe's label is its site's index."""
    sites: list[Site] = []
    graph_functions = {str(variable.name_hint) for variable in module.functions}
    aliases: dict[Any, str] = {}

    def note_alias(binding: Any) -> list[Any]:
        # Once memory is explicit, the model's name for a result is an alias of its allocation.
        if isinstance(binding.value, relax.Var):
            aliases.setdefault(binding.value, str(binding.var.name))
        return [binding]

    def name_of(argument: Any) -> str:
        if not isinstance(argument, relax.Var):
            return "constant"
        name = printed_name(argument)
        return aliases.get(argument, name) if name.startswith("alloc") else name

    def probed(within: str | None, binding: Any) -> list[Any]:
        call = binding.value
        if kind_of(call) != "Call":
            return [binding]
        callee, arguments = callee_and_arguments(call)
        op = callee_name(callee)
        if op in graph_functions or any(mark in op for mark in _HOUSEKEEPING):
            return [binding]  # a function's own bindings are probed
        tensors = [leaf for argument in arguments for leaf in _tensors(argument)]
        is_kernel = kind_of(callee) == "GlobalVar"
        if _tensors(binding.var):
            name, results = str(binding.var.name), [binding.var]
        elif is_kernel and op_name(call) not in KERNEL_CALLS and tensors:
            name, results = name_of(tensors[-1]), tensors  # the runtime sees which were written
        else:
            return [binding]
        shown = [name_of(t) for t in tensors if results is not tensors or name_of(t) != name]
        layout = getattr(call.attrs, "data_layout", None) or getattr(call.attrs, "layout", None)
        layout = str(layout) if isinstance(layout, str) else None
        sites.append(Site(name, op, tuple(shown), op if is_kernel else None, layout, within))
        label = f"{len(sites) - 1}{IN_PLACE_MARK if results is tensors else ''}"
        before, after = packed_call(BEFORE, label, tensors), packed_call(AFTER, label, results)
        return [discard(before), binding, discard(after)]

    functions = {}
    for variable, function, within in _functions(module):
        rebuild(function, expand=note_alias)
        functions[variable] = rebuild(function, expand=partial(probed, within))
    return tvm.IRModule(functions, global_infos=module.global_infos), sites


def add_operator_probes(module: Any) -> tuple[Any, list[ProbedCall]]:
    """Return the module with probes round each operator, and the calls by their labels.

    The second probe gives the result, so that it can replace one that is an alias of an argument.
    """
    calls: list[ProbedCall] = []

    def probed(within: str | None, binding: Any) -> list[Any]:
        call, variable = binding.value, binding.var
        name = op_name(call) or ""
        if not name.startswith("relax.") or name.removeprefix("relax.").startswith(_NO_COMPUTATION):
            return [binding]
        results = list(to_type(variable.ty).leaves())
        if {leaf.kind for leaf in results} != {"tensor"} or kind_of(binding) != "VarBinding":
            return [binding]
        tensors = (leaf for argument in call.args for leaf in _tensors(argument))
        shown = tuple(printed_name(t) if isinstance(t, relax.Var) else "constant" for t in tensors)
        site = Site(str(variable.name), name, shown, within=within)
        calls.append(ProbedCall(operator_of(call), site, tuple(leaf.dtype for leaf in results)))
        label, lowered = str(len(calls) - 1), relax.Var(str(variable.name), variable.ty)
        end = packed_call(END_OPERATOR, label, [lowered, *call.args], variable.ty)
        begin = discard(packed_call(BEGIN_OPERATOR, label, []))
        return [begin, relax.VarBinding(lowered, call), relax.VarBinding(variable, end)]

    functions = {
        variable: rebuild(function, expand=partial(probed, within))
        for variable, function, within in _functions(module)
    }
    return tvm.IRModule(functions, global_infos=module.global_infos), calls


def _functions(module: Any) -> Iterator[tuple[Any, Any, str | None]]:
    """Yield each function, with its name if another calls it. Each has its own `lv` and `gv`."""
    functions = dict(module.functions.items())
    callers = functions.values() if len(functions) > 1 else ()
    called = {name for function in callers for name in names_used(function)}
    for variable, function in functions.items():
        name = str(variable.name_hint)
        yield variable, function, name if name in called else None


def _tensors(expr: Any) -> list[Any]:
    if kind_of(expr) == "Tuple":
        return [leaf for field in expr.fields for leaf in _tensors(field)]
    return [expr] if any(leaf.kind == "tensor" for leaf in to_type(expr.ty).leaves()) else []
