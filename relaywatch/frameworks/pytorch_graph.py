"""Runs an `ExportedProgram` or an FX graph on the CPU, from a copy that later edits miss."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from relaywatch.data.operator_calls import OperatorTrace
from relaywatch.data.tensors import Array, Tensor
from relaywatch.frameworks.pytorch_trace import Node, Tracer
from relaywatch.frameworks.pytorch_values import (
    flat_results,
    leaves,
    loaded_torch,
    to_array,
    to_tensor,
    undisturbed,
)

LEAST_CHECKED_BOUND = 3  # PyTorch assumes that a size is at least 2, but accepts 0 and 1


@dataclass(frozen=True)
class _Result:
    """Stands for the result of a node, among the arguments of another."""

    node: str


@dataclass
class TorchGraph:
    """A `Runner` that is `Traceable`. `inputs` are its names for them, in order."""

    inputs: list[str] = field(default_factory=list)
    examples: dict[str, Array] = field(default_factory=dict)  # the inputs that it was traced with
    _nodes: list[Node] = field(default_factory=list)
    _outputs: Any = ()
    _constants: dict[str, Any] = field(default_factory=dict)
    _dims: dict[str, list[str]] = field(default_factory=dict)  # of each input, as text
    _bounds: dict[str, tuple[float, float]] = field(default_factory=dict)  # by symbol
    _symbols: dict[str, str] = field(default_factory=dict)  # for each argument that is a size

    @staticmethod
    def of_exported(program: Any) -> TorchGraph:
        """Copy a `torch.export.ExportedProgram`."""
        graph, signature = TorchGraph(), program.graph_signature
        state = {**program.state_dict, **program.constants}
        placeholders = graph._copy_nodes(program.graph_module)
        for spec, node in zip(signature.input_specs, placeholders, strict=True):
            if spec.kind.name != "USER_INPUT":
                graph._constants[node.name] = _kept(state[spec.target])
            elif hasattr(spec.arg, "value"):  # a number, which exporting has fixed
                graph._constants[node.name] = spec.arg.value
            else:
                graph._add_input(node.name, node.meta.get("val"))
        pairs = zip(graph._outputs, signature.output_specs, strict=True)
        graph._outputs = [
            out for out, spec in pairs if spec.kind.name in ("USER_OUTPUT", "LOSS_OUTPUT")
        ]
        for symbol, bounds in program.range_constraints.items():
            graph._bounds[str(symbol)] = float(bounds.lower), float(bounds.upper)
        graph._keep_examples(lambda: leaves(program.example_inputs))
        return graph

    @staticmethod
    def of_fx(module: Any) -> TorchGraph:
        """Copy a `torch.fx.GraphModule`. Its dropout layers are turned off, as TVM's are."""
        graph, arguments = TorchGraph(), []
        for node in graph._copy_nodes(module):
            argument = node.meta.get("grapharg")  # which Dynamo adds
            if argument is not None and argument.fake_tensor is None:
                graph._symbols[node.name] = str(node.meta.get("example_value"))
            else:
                graph._add_input(node.name, getattr(argument, "fake_tensor", None))
                arguments.append(argument)
        graph._keep_examples(lambda: [argument.example for argument in arguments])
        return graph

    def _add_input(self, name: str, fake: Any) -> None:
        self.inputs.append(name)
        self._dims[name] = [str(dim) for dim in getattr(fake, "shape", ())]

    def _keep_examples(self, values: Callable[[], Sequence[Any]]) -> None:
        with suppress(Exception):  # there may be none, or they may have shapes and no data
            tensors = filter(loaded_torch().is_tensor, values())
            pairs = zip(self.inputs, tensors, strict=True)
            self.examples = {name: Tensor.of(to_array(tensor)).array for name, tensor in pairs}

    def _copy_nodes(self, module: Any) -> list[Any]:
        """Copies the nodes that compute, and returns the placeholders."""
        torch, placeholders = loaded_torch(), []
        copies: dict[int, Any] = {}

        def detached(value: Any) -> Any:
            if isinstance(value, torch.device):
                return torch.device("cpu")
            return _Result(value.name) if isinstance(value, torch.fx.Node) else value

        for node in module.graph.nodes:
            arguments, keywords = torch.fx.node.map_aggregate((node.args, node.kwargs), detached)
            target = node.target
            if node.op in ("get_attr", "call_module"):
                target = reduce(getattr, target.split("."), module)
            if node.op == "placeholder":
                placeholders.append(node)
            elif node.op == "output":
                self._outputs = arguments[0]
            elif node.op == "get_attr":
                self._constants[node.name] = _kept(target)
            else:
                if node.op == "call_module":
                    target = copy.deepcopy(target, copies).cpu()
                    target.training &= "Dropout" not in type(target).__name__
                self._nodes.append(Node(node.name, node.op, target, arguments, keywords))
        return placeholders

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        return flat_results(self._run(inputs, None))

    def trace(self, inputs: Mapping[str, Array]) -> OperatorTrace:
        """Run the graph, and return each call of an operator."""
        tracer = Tracer()
        return tracer.finish(self._run(inputs, tracer))

    def _run(self, inputs: Mapping[str, Array], tracer: Tracer | None) -> Any:
        sizes, torch = self._sizes(inputs), loaded_torch()
        values = {name: sizes[symbol] for name, symbol in self._symbols.items() if symbol in sizes}

        def filled(arguments: Any) -> Any:
            return torch.fx.node.map_aggregate(
                arguments, lambda item: values[item.node] if isinstance(item, _Result) else item
            )

        with undisturbed():
            for name, kept in self._constants.items():
                values[name] = to_tensor(kept.array) if isinstance(kept, Tensor) else kept
            values |= {name: to_tensor(inputs[name]) for name in self.inputs}
            if tracer is not None:
                tracer.begin(values, self.inputs)
            for node in self._nodes:
                arguments, keywords = filled((node.arguments, node.keywords))
                call = Node(node.name, node.kind, node.target, arguments, keywords)
                values[node.name] = call.run() if tracer is None else tracer.run(call)
            return filled(self._outputs)

    def _sizes(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """The size of each symbol. Raises for one that the graph was not exported for."""
        sizes = {
            dim: size
            for name in self.inputs
            for dim, size in zip(self._dims[name], inputs[name].shape, strict=False)
        }
        for symbol, (least, most) in self._bounds.items():
            size = sizes.get(symbol)
            if size is not None and (size > most or size < least >= LEAST_CHECKED_BOUND):
                raise ValueError(
                    f"it was exported for sizes from {least:g} to {most:g}, not {size}"
                )
        return sizes


def _kept(value: Any) -> Any:
    """A tensor's content, in memory that snapshots share. Any other value is left as it is."""
    return Tensor.of(to_array(value)) if loaded_torch().is_tensor(value) else value
