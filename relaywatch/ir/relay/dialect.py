"""The `Dialect` of Relay, which saves and loads the Relay functions of a module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import tvm
from tvm import relay

from relaywatch.data.graph import Graph
from relaywatch.data.signature import Parameter, Signature
from relaywatch.data.snapshot import GraphSource, Kernel
from relaywatch.data.tensors import Blob, Tensor
from relaywatch.errors import brief
from relaywatch.ir.compat.features import has_relay_with_fields
from relaywatch.ir.compat.nodes import structural_hash
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import Program
from relaywatch.ir.relay.build import RelayBuilder
from relaywatch.ir.relay.dataflow import dataflow_of
from relaywatch.ir.relay.demo import DEMO
from relaywatch.ir.relay.editor import RelayEditor
from relaywatch.ir.relay.importers import RelayImporters
from relaywatch.ir.relay.names import printed_names
from relaywatch.ir.relay.nodes import checked_type, post_order, replace_constants, to_type
from relaywatch.ir.relay.program import RelayProgram
from relaywatch.ir.relay.repro_source import RelayReproSource
from relaywatch.ir.relay.tuned_layouts import hidden_layout
from relaywatch.ir.tir.nodes import attribute
from relaywatch.ir.weights import WeightStripper, WeightTable


class RelayDialect:
    """Implements `Dialect` for Relay."""

    name = "relay"
    scheduling_pass = "LowerTE"
    pass_homes = ("relay.transform", "relay.qnn.transform")
    editor = RelayEditor()
    build = RelayBuilder()
    importers = RelayImporters()
    repro_source = RelayReproSource()
    demo = DEMO
    generator = None

    def owns(self, function: Any) -> bool:
        """Whether it is a Relay function."""
        return isinstance(function, relay.Function)

    def save(self, module: ModuleView, keep_weight: Callable[[Any], Tensor]) -> GraphSource:
        """Serialise the Relay functions as JSON, with markers for large constants."""
        stripper, functions = WeightStripper(keep_weight), {}
        layouts: list[Any] = []
        for name in sorted(module.graph):
            function = functions[name] = module.graph[name]
            nodes = post_order(function)
            for constant in (node for node in nodes if isinstance(node, relay.Constant)):
                stripper.read(constant.data)  # even one that cannot be replaced
            if has_relay_with_fields():  # or the copy would lose its types, so the weights stay
                functions[name] = replace_constants(function, nodes, stripper.marker_for)
            calls = (node for node in nodes if isinstance(node, relay.Call))
            layouts += [[call.attrs, layout] for call in calls if (layout := hidden_layout(call))]
        variables = [module.variables[name] for name in functions]
        saved = [variables, list(functions.values()), module.type_definitions, layouts]
        root = tvm.runtime.convert(saved)
        # Inferring types changes the text and not the program. The hash ignores types, and unlike
        # structural equality it tells 1e-10 from 1e-12. It also ignores the parameters' names, by
        # which callers give the inputs.
        names = tuple(
            (name, *(str(p.name_hint) for p in f.params)) for name, f in functions.items()
        )
        identity = hash((names, structural_hash(root[1]), stripper.weights, len(layouts)))
        text = tvm.ir.save_json(root)
        return GraphSource(self.name, Blob.of(text.encode()), stripper.weights, identity)

    def load(self, source: GraphSource) -> LoadedRelay:
        """Read what `save` wrote."""
        return LoadedRelay(source)


class LoadedRelay:
    """Implements `LoadedGraph` for Relay."""

    def __init__(self, source: GraphSource) -> None:
        variables, functions, self._types, layouts = tvm.ir.load_json(source.source.text)
        self._saved = dict(zip(variables, functions, strict=True))
        self._tuned_layouts = {attrs: str(layout) for attrs, layout in layouts}
        self._weights = WeightTable(source.weights)

    @property
    def module(self) -> Any:
        """The saved functions as an IRModule, with markers for weights and without kernels."""
        return tvm.IRModule(self._saved, self._types)

    @cached_property
    def _names(self) -> dict[Any, str]:
        return printed_names(self.module)

    @cached_property
    def _typed(self) -> dict[str, Any]:
        """The functions with their types, inferred if need be. Raises on a type error."""
        functions = self._saved
        if any(checked_type(function) is None for function in functions.values()):
            full_size = {
                variable: replace_constants(function, post_order(function), self._weights.stand_in)
                for variable, function in functions.items()
            }
            functions = relay.transform.InferType()(tvm.IRModule(full_size, self._types)).functions
        return {str(variable.name_hint): function for variable, function in functions.items()}

    def signatures(self) -> list[Signature]:
        """Return each function's signature.

        Fused and generic functions are not public. Beside `main`, nor are the prelude's functions
        and those that another one calls.
        """
        functions = {str(variable.name_hint): item for variable, item in self._saved.items()}
        if any(_type_of(p) is None for function in functions.values() for p in function.params):
            functions = self._typed
        helpers: set[str] = set()
        if "main" in functions and len(functions) > 1:
            callees = (c for f in functions.values() for c in RelayDialect.editor.callees(f))
            helpers = set(functions) if self._types else {str(c.name_hint) for c in callees}
        return [
            Signature(
                name,
                tuple(Parameter(str(p.name_hint), to_type(_type_of(p))) for p in function.params),
                is_public=attribute(function, "Primitive") is None
                and not len(function.type_params)
                and (name == "main" or name not in helpers),
                is_called_by_name=name == "main",  # the graph executor's only entry
            )
            for name, function in functions.items()
        ]

    def well_formed_error(self, kernels: Mapping[str, Kernel]) -> str | None:
        """Return a description of an undefined variable or a type error, if there is one."""
        for variable, function in self._saved.items():
            if free := relay.analysis.free_vars(function):
                return f"{variable.name_hint} uses {free[0].name_hint}, which nothing defines"
        if kernels or self._tuned_layouts:
            return None  # type inference would need what was not saved
        try:
            return None if self._typed else "it has no functions"
        except tvm.TVMError as error:
            return brief(error)

    def uses(self) -> dict[str, frozenset[str]]:
        """Return nothing, since Relay's functions are built together."""
        return {}

    def dataflow(self, function: str, kernels: Mapping[str, Kernel]) -> Graph:
        """Return a function as a `Graph`."""
        return dataflow_of(function, self._typed, kernels, self._weights, self._typed_names)

    @cached_property
    def _typed_names(self) -> dict[Any, str]:
        """The same names for the copies that inferring types makes."""
        typed = {variable: self._typed[str(variable.name_hint)] for variable in self._saved}
        is_copy = any(not typed[variable].same_as(item) for variable, item in self._saved.items())
        return printed_names(tvm.IRModule(typed, self._types)) if is_copy else self._names

    def attach_external_code(self, module: Any) -> Any:
        """Return the module as it is. A Relay snapshot keeps the source of external functions."""
        return module

    def program(
        self, functions: frozenset[str], *, traced: bool, checks_operators: bool, stands_in: bool
    ) -> Program:
        """Return an evaluator of the module, which compiles each operator as it is reached."""
        saved = {str(variable.name_hint): item for variable, item in self._saved.items()}
        names = self._names if traced or checks_operators else {}
        return RelayProgram(
            saved, self._weights, self._tuned_layouts, names, traced, checks_operators
        )


def _type_of(parameter: Any) -> Any | None:
    annotation = parameter.type_annotation
    return (
        annotation
        if isinstance(annotation, relay.TensorType)
        else (checked_type(parameter) or annotation)
    )
