"""Records the operators of a PyTorch graph as it runs, in a form that needs no PyTorch to read."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relaywatch.data.operator_calls import NamedTensor, OperatorCall, OperatorTrace
from relaywatch.data.tensors import Tensor
from relaywatch.frameworks.pytorch_values import leaves, loaded_torch, to_array

# PyTorch does not say in which order these give the indices of equal values.
_ORDERING = {"topk", "sort", "argsort", "kthvalue", "median", "mode"}


@dataclass(frozen=True)
class Node:
    """A node of an FX graph that computes. `kind` is its `op`, and `target` what it calls."""

    name: str
    kind: str
    target: Any
    arguments: Any
    keywords: Mapping[str, Any]

    def run(self) -> Any:
        """Make the call."""
        if self.kind == "call_method":
            return getattr(self.arguments[0], self.target)(*self.arguments[1:], **self.keywords)
        # `forward` leaves out the user's hooks, which must not be called again.
        function = self.target.forward if self.kind == "call_module" else self.target
        return function(*self.arguments, **self.keywords)

    @property
    def op(self) -> str:
        """PyTorch's name for the operator, such as `aten.div.Tensor` or `torch.nn.Conv2d`."""
        torch, target = loaded_torch(), self.target
        if self.kind == "call_method":
            return f"torch.Tensor.{target}"
        if self.kind == "call_module":
            return f"torch.nn.{type(target).__name__}"
        if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return str(target)
        name = str(getattr(target, "__name__", target))
        homes = {"operator": operator, "torch": torch, "torch.nn.functional": torch.nn.functional}
        found = (home for home, module in homes.items() if vars(module).get(name) is target)
        return f"{home}.{name}" if (home := next(found, None)) else name


class Tracer:
    """Runs nodes, and links each tensor that one reads to the call that gave it."""

    def __init__(self) -> None:
        self._calls: list[OperatorCall] = []
        self._known: dict[int, tuple[Any, NamedTensor]] = {}  # by `id`, and kept alive for that
        self._writers: dict[int, int] = {}  # the last call that gave a tensor in each storage

    def begin(self, values: Mapping[str, Any], inputs: Collection[str]) -> None:
        """Note the graph's inputs and constants."""
        for name, value in values.items():
            if loaded_torch().is_tensor(value):
                self._add(value, name, is_constant=name not in inputs)

    def run(self, node: Node) -> Any:
        """Run a node whose arguments are values, and record it."""
        if node.target is operator.getitem and isinstance(node.arguments[0], list | tuple):
            return node.run()
        read: list[NamedTensor] = []
        form = self._form(node, read)  # first, since the call may overwrite its arguments
        if form is None:
            read = [self._named(tensor) for tensor in _tensors((node.arguments, node.keywords))]
        result = node.run()
        tensors, is_constant = _tensors(result), all(each.is_constant for each in read)
        outputs = tuple(
            self._add(tensor, f"{node.name}[{at}]" if len(tensors) > 1 else node.name, is_constant)
            for at, tensor in enumerate(tensors)
        )
        if outputs:
            self._writers |= dict.fromkeys(map(_storage, tensors), len(self._calls))
            has_ties = bool(_ORDERING.intersection(node.op.split("."))) and _has_ties(read[0])
            self._calls.append(
                OperatorCall(node.op, node.name, tuple(read), outputs, form, has_ties)
            )
        return result

    def finish(self, result: Any) -> OperatorTrace:
        """Return the trace of a graph that returned `result`."""
        is_tensor = loaded_torch().is_tensor
        names = [self._named(leaf).name if is_tensor(leaf) else None for leaf in leaves(result)]
        return OperatorTrace(self._calls, names)

    def _add(self, tensor: Any, name: str, is_constant: bool) -> NamedTensor:
        named = NamedTensor(name, Tensor.of(to_array(tensor)), is_constant)
        self._known[id(tensor)] = tensor, named
        return named

    def _named(self, tensor: Any) -> NamedTensor:
        if id(tensor) not in self._known:
            return self._add(tensor, f"constant {len(self._known)}", is_constant=True)
        named, writer = self._known[id(tensor)][1], self._writers.get(_storage(tensor))
        if writer is None or Tensor.of(to_array(tensor)) == named.tensor:
            return named
        call = self._calls[writer]  # which wrote to it through a view
        is_constant = named.is_constant and call.outputs[0].is_constant
        named = self._add(tensor, f"{named.name} after {call.node}", is_constant)
        self._calls[writer] = replace(call, outputs=(*call.outputs, named))
        return named

    def _form(self, node: Node, read: list[NamedTensor]) -> dict[str, Any] | None:
        """The call as JSON, or None if it has no such form. Its tensors are added to `read`."""
        try:
            form = {
                "kind": node.kind,
                "arguments": [self._plain(value, read) for value in node.arguments],
                "keywords": {key: self._plain(v, read) for key, v in node.keywords.items()},
            }
            if node.kind == "call_module":
                settings, state = _settings(node.target), node.target.state_dict()
                form["settings"] = {key: self._plain(v, read) for key, v in settings.items()}
                form["state"] = {key: self._plain(v, read) for key, v in state.items()}
        except TypeError:
            return None
        return form

    def _plain(self, value: Any, read: list[NamedTensor]) -> Any:
        torch = loaded_torch()
        if torch.is_tensor(value):
            read.append(self._named(value))
            return {"tensor": len(read) - 1}
        if isinstance(value, list | tuple):
            items = [self._plain(item, read) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, slice):
            return {"slice": self._plain([value.start, value.stop, value.step], read)}
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return "cpu"
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise TypeError(f"a {type(value).__name__} has no form in JSON")


def _settings(layer: Any) -> dict[str, Any]:
    """The arguments that make a layer like this one. Its `repr` leaves some out."""
    names = inspect.signature(type(layer).__init__).parameters
    settings = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
    if "bias" in settings and not isinstance(settings["bias"], bool):
        settings["bias"] = settings["bias"] is not None
    return settings


def _tensors(value: Any) -> list[Any]:
    return list(filter(loaded_torch().is_tensor, leaves(value)))


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _has_ties(named: NamedTensor) -> bool:
    return len(np.unique(named.tensor.array.astype(np.float64))) < named.tensor.size
