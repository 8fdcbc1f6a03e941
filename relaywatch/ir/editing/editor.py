"""What each graph-level IR provides for shrinking a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tvm

from relaywatch.data.cuts import Cut, Sketch
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor
from relaywatch.ir.compat.arrays import aligned_copy, to_numpy, to_tvm
from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.dialects import dialect_named
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.source import load_kernel
from relaywatch.ir.weights import WeightTable

Shapes = Sequence[tuple[int, ...] | None]


class Editor(Protocol):
    """A method raises `Unsupported` for IR that it cannot edit, and TVM's errors for bad types."""

    def with_constants(self, function: Any, data_for: Callable[[Any], Any | None]) -> Any: ...

    def callees(self, function: Any) -> list[Any]: ...

    def typed(self, module: Any) -> Any: ...

    def sketch(self, module: Any, entry: str) -> Sketch: ...

    def cut(self, module: Any, entry: str, cut: Cut) -> Any:
        """The new function."""

    def resized(self, module: Any, entry: str, shapes: Shapes, sizes: Mapping[int, int]) -> Any:
        """The function for parameters of these shapes. `sizes` has the dimensions that changed."""


def editor() -> Editor:
    if has_tirx():
        from relaywatch.ir.relax.editor import RelaxEditor

        return RelaxEditor()
    from relaywatch.ir.relay.editor import RelayEditor

    return RelayEditor()


def tensor_data(tensor: Tensor) -> Any:
    return to_tvm(aligned_copy(tensor.array))


def restore(snapshot: Snapshot) -> Any:
    """The IRModule, with its weights and its kernels."""
    functions: dict[Any, Any] = {}
    extras: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    if snapshot.graph is not None:
        graph, edit = dialect_named(snapshot.graph.dialect).load(snapshot.graph).module, editor()
        weights = WeightTable(snapshot.graph.weights)
        for variable, saved in graph.functions.items():
            function = edit.with_constants(saved, lambda data: tensor_data(weights.value_of(data)))
            functions[variable] = function
            variables |= {str(callee.name_hint): callee for callee in edit.callees(function)}
        extras = _extras(graph)
    kernels = {name: load_kernel(kernel.source.text) for name, kernel in snapshot.kernels.items()}
    for _, callees in kernels.values():
        for variable, callee in callees.items():
            functions[variables.setdefault(str(variable.name_hint), variable)] = callee
    for name, (function, _) in kernels.items():
        functions[variables.get(name) or tvm.ir.GlobalVar(name)] = function
    module = tvm.IRModule(functions, **extras)
    return module if snapshot.graph is None or snapshot.kernels else editor().typed(module)


def _extras(module: Any) -> dict[str, Any]:
    name = "global_infos" if has_tirx() else "type_definitions"
    return {name: getattr(module, name)}


def with_entry(module: Any, entry: str, function: Any) -> Any:
    """A module of `function` and all that it calls."""
    functions, pending = {entry: function}, [function]
    while pending:
        for callee in editor().callees(pending.pop()):
            if (name := str(callee.name_hint)) not in functions:
                functions[name] = module[name]
                pending.append(module[name])
    variables = {name: module.get_global_var(name) for name in functions}
    variables[entry] = tvm.ir.GlobalVar(entry)  # the old one has the old function's type
    made = tvm.IRModule({variables[name]: f for name, f in functions.items()}, **_extras(module))
    return editor().typed(made)


def constants_of(function: Any) -> list[Tensor]:
    found: dict[Tensor, None] = {}
    editor().with_constants(function, lambda data: found.setdefault(_tensor(data)))
    return list(found)


def with_new_constants(module: Any, new: Mapping[Tensor, Tensor]) -> Any:
    def data_for(data: Any) -> Any | None:
        tensor = new.get(_tensor(data))
        return None if tensor is None else tensor_data(tensor)

    view = ModuleView.of(module)
    graph = {name: editor().with_constants(f, data_for) for name, f in view.graph.items()}
    functions = {view.variables[name]: f for name, f in {**view.kernels, **graph}.items()}
    return tvm.IRModule(functions, **_extras(module))


def _tensor(data: Any) -> Tensor:
    return Tensor.of(to_numpy(data))


def fitted_shape(shape: Sequence[int], count: int, sizes: Mapping[int, int]) -> list[int]:
    """The target of a reshape, for an input that now has `count` elements."""
    shape = list(shape)
    if min(shape, default=0) <= 0 or np.prod(shape) == count:
        return shape
    tries = [[sizes.get(size, size) for size in shape]]
    tries += [[*shape[:i], sizes.get(size, size), *shape[i + 1 :]] for i, size in enumerate(shape)]
    for base in (tries[0], shape):
        for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
            others = int(np.prod(base)) // base[axis]
            tries.append([*base[:axis], count // others, *base[axis + 1 :]])
    return next((new for new in tries if np.prod(new) == count), shape)
