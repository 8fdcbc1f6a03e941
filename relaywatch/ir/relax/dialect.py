"""The `Dialect` of Relax, which saves and loads the Relax functions of a module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import tvm
from tvm import relax

from relaywatch.data.graph import Graph
from relaywatch.data.signature import Parameter, Signature, Type
from relaywatch.data.snapshot import GraphSource, Kernel
from relaywatch.data.tensors import Blob, Tensor
from relaywatch.errors import brief
from relaywatch.ir.compat.arrays import is_tvm_tensor
from relaywatch.ir.compat.serialization import load_json
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import Program
from relaywatch.ir.relax.build import RelaxBuilder
from relaywatch.ir.relax.dataflow import dataflow_of
from relaywatch.ir.relax.demo import DEMO
from relaywatch.ir.relax.editor import RelaxEditor
from relaywatch.ir.relax.external import ExternalCode, saved_externals
from relaywatch.ir.relax.generator import RelaxGenerator
from relaywatch.ir.relax.importers import RelaxImporters
from relaywatch.ir.relax.names import with_unique_names
from relaywatch.ir.relax.nodes import names_used, replace_constants, to_type
from relaywatch.ir.relax.program import RelaxProgram
from relaywatch.ir.relax.repro_source import RelaxReproSource
from relaywatch.ir.tir import kernel as tir_kernel
from relaywatch.ir.tir.nodes import attribute
from relaywatch.ir.weights import WeightStripper, WeightTable


class RelaxDialect:
    """Implements `Dialect` for Relax."""

    name = "relax"
    scheduling_pass = None
    pass_homes = ("relax.transform", "relax.backend")
    editor = RelaxEditor()
    build = RelaxBuilder()
    importers = RelaxImporters()
    repro_source = RelaxReproSource()
    demo = DEMO
    generator = RelaxGenerator()

    def owns(self, function: Any) -> bool:
        """Whether it is a Relax function, or a reference to an external one."""
        return isinstance(function, relax.Function | relax.ExternFunc)

    def save(self, module: ModuleView, keep_weight: Callable[[Any], Tensor]) -> GraphSource:
        """Serialise the Relax functions as JSON, with markers for large constants."""
        stripper = WeightStripper(keep_weight)
        saved = {
            "variables": [module.variables[name] for name in sorted(module.variables)],
            "functions": {n: _strip(module.graph[n], stripper) for n in sorted(module.graph)},
            "global_infos": module.global_infos,
            **saved_externals(module.attrs, stripper),
        }
        text = tvm.ir.save_json(tvm.runtime.convert(saved))
        return GraphSource(self.name, Blob.of(text.encode()), stripper.weights)

    def load(self, source: GraphSource) -> LoadedRelax:
        """Read what `save` wrote."""
        return LoadedRelax(source)


def _strip(function: Any, stripper: WeightStripper) -> Any:
    function = replace_constants(function, stripper.marker_for)
    if attached := _attached_weights(function):
        markers = [stripper.marker_for(data) for data in attached]
        kept = [data if m is None else m for data, m in zip(attached, markers, strict=True)]
        function = function.with_attr("params", kept)
    return function


def _attached_weights(function: Any) -> list[Any]:
    """Importers that keep weights as parameters leave the values in an attribute."""
    values = attribute(function, "params")
    items = list(values) if values is not None and isinstance(values, tvm.ir.Array) else []
    return items if all(map(is_tvm_tensor, items)) else []


def _names_used(functions: Mapping[str, Any], name: str) -> list[str]:
    return names_used(functions[name]) if name in functions else []


class LoadedRelax:
    """Implements `LoadedGraph` for Relax."""

    def __init__(self, source: GraphSource) -> None:
        saved = load_json(source.source.text)
        self._variables = {str(variable.name_hint): variable for variable in saved["variables"]}
        self._functions = {str(name): item for name, item in saved["functions"].items()}
        self._names_used = cache(partial(_names_used, self._functions))
        self._global_infos = saved["global_infos"]
        self._weights = WeightTable(source.weights)
        self._external = ExternalCode(saved, self._weights)
        self._programs: dict[tuple[frozenset[str], bool, bool, bool], Program] = {}

    @cached_property
    def _named(self) -> dict[str, Any]:
        """The functions for all that shows a tensor's name: text, graphs and probes."""
        return {name: with_unique_names(function) for name, function in self._functions.items()}

    @property
    def module(self) -> Any:
        """The saved functions as an IRModule, with markers for weights and without kernels."""
        return self._module(self._named)

    def _module(self, functions: Mapping[str, Any]) -> Any:
        by_variable = {self._variables[name]: item for name, item in functions.items()}
        return tvm.IRModule(by_variable, global_infos=self._global_infos)

    def attach_external_code(self, module: Any) -> Any:
        """Return an IRModule with the runtime modules that `RunCodegen` attached to this one."""
        attributes = self._external.attributes()
        return module.with_attrs(attributes) if attributes else module

    def _used_by(self, functions: Iterable[str]) -> frozenset[str]:
        """These names, and all that their Relax functions use by variable or by symbol."""
        used, pending = set(), list(functions)
        while pending:
            if (name := pending.pop()) not in used:
                used.add(name)
                pending += self._names_used(name)
        return frozenset(used)

    def uses(self) -> dict[str, frozenset[str]]:
        """Return all the names that each function uses, itself or through the others."""
        return {name: self._used_by([name]) for name in self._functions}

    def _full_size(self, names: frozenset[str], *, is_probed: bool) -> Any:
        """Replace markers by full-size tensors, since lowering reads a constant's shape."""
        functions = {
            self._variables[name]: replace_constants(function, self._weights.stand_in)
            for name, function in (self._named if is_probed else self._functions).items()
            if name in names
        }
        return tvm.IRModule(functions, global_infos=self._global_infos)

    def signatures(self) -> list[Signature]:
        """Return each function's signature, with any weights that are attached to it."""
        functions = self._functions.items()
        return [self._signature(n, f) for n, f in functions if isinstance(f, relax.Function)]

    def _signature(self, name: str, function: Any) -> Signature:
        count = len(function.params)
        declared = attribute(function, "num_input")
        inputs = count if declared is None else int(declared)
        attached = [self._weights.value_of(data) for data in _attached_weights(function)]
        values = dict(enumerate(attached, inputs)) if len(attached) == count - inputs else {}
        parameters = []
        for index, variable in enumerate(function.params):
            kind = to_type(variable.ty)
            if kind.kind == "scalar":  # it may be a size that other parameters' shapes use
                kind = Type("scalar", kind.dtype, (str(variable.name),))
            parameters.append(
                Parameter(str(variable.name), kind, "in", index >= inputs, values.get(index))
            )
        lower, upper = (
            {str(symbol): int(bound) for symbol, bound in (attribute(function, key) or {}).items()}
            for key in ("tir_var_lower_bound", "tir_var_upper_bound")
        )
        return Signature(
            name,
            tuple(parameters),
            is_public=attribute(function, "global_symbol") is not None,
            upper_bounds=upper,
            lower_bounds=lower,
        )

    def well_formed_error(self, kernels: Mapping[str, Kernel]) -> str | None:
        """Return the complaint of TVM's checker, or else a type error that it overlooks."""
        known = {n: tir_kernel.load(k).function for n, k in kernels.items() if n in self._variables}
        try:
            relax.analysis.well_formed(self._module({**self._functions, **known}))
        except Exception as error:  # the checker raises whatever type inference raises
            return brief(error)
        return next(filter(None, map(self._stale_result_type, self._functions)), None)

    def _stale_result_type(self, name: str) -> str | None:
        """TVM's checker types a call by the callee's variable, which a pass may not have updated.

        It then complains only after some later pass has rebuilt the callee.
        """
        variable, function = self._variables[name], self._functions[name]
        if not isinstance(function, relax.Function) or not hasattr(variable.ty, "ret"):
            return None
        declared, actual = (to_type(each).leaves() for each in (variable.ty.ret, function.ret_ty))
        for old, new in zip(declared, actual, strict=False):
            is_other = old.dtype and new.dtype and old.dtype != new.dtype
            if is_other and any(name in self._names_used(each) for each in self._functions):
                return f"{name} gives {new.dtype}, and its callers take that for {old.dtype}"
        return None

    def dataflow(self, function: str, kernels: Mapping[str, Kernel]) -> Graph:
        """Return a function as a `Graph`."""
        return dataflow_of(function, self._named, kernels, self._weights)

    def program(
        self, functions: frozenset[str], *, traced: bool, checks_operators: bool, stands_in: bool
    ) -> Program:
        """Return some functions lowered for the VM, so that no other can stop them from running."""
        key = (functions, traced, checks_operators, stands_in)
        if key not in self._programs:
            self._programs[key] = RelaxProgram(
                self._full_size(self._used_by(functions), is_probed=traced or checks_operators),
                self._weights,
                traced=traced,
                checks_operators=checks_operators,
                kernel_names=frozenset(self._variables.keys() - self._functions.keys()),
                find_external=self._external.function,
                stands_in=stands_in,
            )
        return self._programs[key]
