"""Runs a `torch.nn.Module` or a TorchScript module, and makes a `reference` of a PyTorch model."""

from __future__ import annotations

import copy
import io
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relaywatch.data.operator_calls import OperatorTrace
from relaywatch.data.tensors import Array, Tensor
from relaywatch.frameworks.pytorch_graph import TorchGraph
from relaywatch.frameworks.pytorch_values import (
    PYTORCH,
    flat_results,
    loaded_torch,
    to_array,
    to_tensor,
    undisturbed,
)
from relaywatch.frameworks.source import SourceModel

_REMEDY = "It is called with one tensor for each input. Give `inputs` that suit it."


def as_reference(value: Any) -> SourceModel | None:
    """Return a `torch.nn.Module` or an `ExportedProgram` as a reference. None for anything else."""
    torch, export = sys.modules.get("torch"), sys.modules.get("torch.export")
    if torch is not None and isinstance(value, torch.nn.Module):
        run: Any = TorchModule(value)
    elif export is not None and isinstance(value, export.ExportedProgram):
        run = _InOrder(TorchGraph.of_exported(value))
    else:
        return None
    return SourceModel(PYTORCH, run, None, weights=_Weights(value), remedy=_REMEDY)


class TorchModule:
    """A `Traceable` runner of the user's own module, which it leaves as it is."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        torch, module = loaded_torch(), self._module
        arguments = tuple(map(to_tensor, inputs.values()))
        with undisturbed():
            if isinstance(module, torch.jit.ScriptModule):
                return flat_results(copy.deepcopy(module).cpu()(*arguments))
            state = {name: tensor.detach().cpu().clone() for name, tensor in _state(module)}
            return flat_results(torch.func.functional_call(module, state, arguments))

    def trace(self, inputs: Mapping[str, Array]) -> OperatorTrace:
        """Export a copy of the module, and return each call of an operator in that."""
        with undisturbed():
            arguments = tuple(map(to_tensor, inputs.values()))
            program = loaded_torch().export.export(copy.deepcopy(self._module).cpu(), arguments)
        return _InOrder(TorchGraph.of_exported(program)).trace(inputs)


class TorchScript:
    """A `Runner` of a copy of a TorchScript module or function. `inputs` name its arguments."""

    def __init__(self, module: Any, inputs: Sequence[str]) -> None:
        self._saved, self._inputs = bytes(module.save_to_buffer()), inputs

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        jit = loaded_torch().jit
        with undisturbed(), jit.optimized_execution(False):
            module = jit.load(io.BytesIO(self._saved), map_location="cpu")
            return flat_results(module(*(to_tensor(inputs[name]) for name in self._inputs)))


class _InOrder:
    def __init__(self, graph: TorchGraph) -> None:
        self._graph = graph

    def _named(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if len(inputs) != len(self._graph.inputs):
            raise TypeError(f"it takes {len(self._graph.inputs)} inputs, not {len(inputs)}")
        return dict(zip(self._graph.inputs, inputs.values(), strict=True))

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        return self._graph(self._named(inputs))

    def trace(self, inputs: Mapping[str, Array]) -> OperatorTrace:
        return self._graph.trace(self._named(inputs))


class _Weights(Mapping[str, Tensor]):
    """A model's weights as they are now, under the names that TVM gives them as parameters."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def _tensors(self) -> dict[str, Any]:
        named = dict(self._model.named_parameters())
        return named | {"p_" + re.sub(r"\W", "_", key).lower(): t for key, t in named.items()}

    def __getitem__(self, name: str) -> Tensor:
        return Tensor.of(to_array(self._tensors()[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors())

    def __len__(self) -> int:
        return len(self._tensors())


def _state(module: Any) -> list[tuple[str, Any]]:
    return [*module.named_parameters(), *module.named_buffers()]
