"""Turns a snapshot back into an IRModule, and makes edited copies of that module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tvm

from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor
from relaywatch.ir.compat.arrays import tensor_data, to_numpy
from relaywatch.ir.dialects import dialect_of_module, dialect_of_snapshot
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.source import load_kernel
from relaywatch.ir.weights import WeightTable


def restore(snapshot: Snapshot) -> Any:
    """Return the snapshot as an IRModule, with its weights and its kernels."""
    dialect = dialect_of_snapshot(snapshot)
    editor, graph = dialect.editor, None
    functions: dict[Any, Any] = {}
    variables: dict[str, Any] = {}
    if snapshot.graph is not None:
        loaded, weights = dialect.load(snapshot.graph), WeightTable(snapshot.graph.weights)
        graph = loaded.module
        for variable, saved in graph.functions.items():
            function = editor.with_constants(saved, lambda d: tensor_data(weights.value_of(d)))
            functions[variable] = function
            variables |= {str(callee.name_hint): callee for callee in editor.callees(function)}
    kernels = {name: load_kernel(kernel.source.text) for name, kernel in snapshot.kernels.items()}
    for _, callees in kernels.values():
        for variable, callee in callees.items():
            functions[variables.setdefault(str(variable.name_hint), variable)] = callee
    for name, (function, _) in kernels.items():
        functions[variables.get(name) or tvm.ir.GlobalVar(name)] = function
    if graph is None:
        return tvm.IRModule(functions)
    module = loaded.attach_external_code(editor.module_like(graph, functions))
    return module if snapshot.kernels else editor.typed(module)


def with_entry(module: Any, entry: str, function: Any) -> Any:
    """Return a module of `function`, named `entry`, and all that it calls in `module`."""
    # The old variable has the old function's type.
    return with_callees(module, {entry: function}, {entry: tvm.ir.GlobalVar(entry)})


def with_callees(module: Any, roots: Mapping[str, Any], new: Mapping[str, Any] = {}) -> Any:
    """Return a module of `roots` and all that they call. `new` replaces variables of `module`."""
    editor = dialect_of_module(module).editor
    functions, pending = dict(roots), list(roots.values())
    while pending:
        for callee in editor.callees(pending.pop()):
            if (name := str(callee.name_hint)) not in functions:
                functions[name] = module[name]
                pending.append(module[name])
    variables = {name: module.get_global_var(name) for name in functions} | dict(new)
    return editor.typed(editor.module_like(module, {variables[n]: f for n, f in functions.items()}))


def constants_of(module: Any) -> list[Tensor]:
    """Return the distinct constants of the graph-level functions, taken in order of name."""
    editor, graph = dialect_of_module(module).editor, ModuleView.of(module).graph
    found: dict[Tensor, None] = {}
    for name in sorted(graph):
        editor.with_constants(graph[name], lambda data: found.setdefault(_tensor(data)))
    return list(found)


def with_new_constants(module: Any, new: Mapping[Tensor, Tensor]) -> Any:
    """Return the module with each constant that is a key of `new` replaced by its value."""

    def data_for(data: Any) -> Any | None:
        tensor = new.get(_tensor(data))
        return None if tensor is None else tensor_data(tensor)

    editor, view = dialect_of_module(module).editor, ModuleView.of(module)
    graph = {name: editor.with_constants(f, data_for) for name, f in view.graph.items()}
    functions = {view.variables[name]: f for name, f in {**view.kernels, **graph}.items()}
    return editor.module_like(module, functions)


def _tensor(data: Any) -> Tensor:
    return Tensor.of(to_numpy(data))
