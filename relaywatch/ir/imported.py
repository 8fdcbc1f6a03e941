"""Recognises the function that an importer returned, when a pass is later handed it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import tvm

from relaywatch.data.tensors import Tensor
from relaywatch.ir.compat.arrays import is_tvm_tensor, tensor_data, to_numpy
from relaywatch.ir.compat.nodes import structural_equal, structural_hash, variable_name
from relaywatch.ir.dialects import dialect_of
from relaywatch.ir.modules import ModuleView, on_deep_stack
from relaywatch.ir.tir.nodes import attribute

_USUAL_ITEM_BYTES = 4


class ImportedFunction:
    """`main` of an importer's result, which is a module, or in Relay a module and its weights.

    `weights` are the values of the parameters that the importer left unbound, by name.
    """

    def __init__(self, result: Any) -> None:
        module, unbound = result if isinstance(result, tuple) else (result, None)
        view = ModuleView.of(module)
        self._others = {**view.graph, **view.kernels}
        self._function = self._others.pop("main")
        self.parameters = _names(self._function)
        unbound = _attached(self._function) if unbound is None else unbound
        self.weights = {
            name: Tensor.of(to_numpy(data))
            for name, data in unbound.items()
            if name in self.parameters
        }
        self._hash = _code_hash(self._function)

    @property
    def inputs(self) -> list[str]:
        """The names of the parameters that are not weights."""
        return [name for name in self.parameters if name not in self.weights]

    def dims_of(self, name: str) -> list[int | None]:
        """Return the dimensions that a Relay parameter declares. A free one is None."""
        kind = self._function.params[self.parameters.index(name)].type_annotation
        return [getattr(dim, "value", None) for dim in getattr(kind, "shape", ())]

    def size(self) -> int:
        """Return about how many bytes its constants and weights take."""
        counts = [weight.size for weight in self.weights.values()]
        editor = dialect_of(self._function).editor

        def count(data: Any) -> None:
            counts.append(math.prod(map(int, data.shape)))

        on_deep_stack(lambda: editor.with_constants(self._function, count))
        return sum(counts) * _USUAL_ITEM_BYTES

    def is_origin_of(self, function: Any) -> bool:
        """Whether a function was made from this one: it has some of the very same nodes."""
        own, pairs = self._function, zip(self._function.params, _parameters(function), strict=False)
        is_same_body = hasattr(function, "body") and own.body.same_as(function.body)
        return is_same_body or any(mine.same_as(other) for mine, other in pairs)

    def computes_as(self, function: Any, view: ModuleView) -> bool:
        """Whether a function of `view` is this one as it was imported, but for its attributes.

        Some of `weights` may have been bound. A constant that was overwritten is a difference.
        """
        names = _names(function)
        bound = {name: self.weights[name] for name in self.weights if name not in names}
        if type(function) is not type(self._function):
            return False
        if names != [name for name in self.parameters if name not in bound]:
            return False
        for name, other in {**view.graph, **view.kernels}.items():
            own = self._others.get(name)
            if own is not None and not own.same_as(other) and not structural_equal(own, other):
                return False
        if not bound:
            return _code_hash(function) == self._hash
        is_intact = _code_hash(self._function) == self._hash
        return is_intact and _code_hash(function) == _code_hash(self._bound(bound))

    def _bound(self, weights: Mapping[str, Tensor]) -> Any:
        values = {name: tensor_data(weight) for name, weight in weights.items()}
        if hasattr(self._function, "bind_params"):
            return on_deep_stack(lambda: self._function.bind_params(values))
        bind = import_module("tvm.relay.build_module").bind_params_by_name
        return on_deep_stack(lambda: bind(self._function, values))


def _parameters(function: Any) -> list[Any]:
    return list(getattr(function, "params", ()))


def _names(function: Any) -> list[str]:
    return [variable_name(parameter) for parameter in _parameters(function)]


def _attached(function: Any) -> dict[str, Any]:
    """The weights that Relax's importers leave in an attribute, for the last parameters."""
    values, inputs = list(attribute(function, "params") or ()), attribute(function, "num_input")
    names = _names(function)[int(inputs) :] if inputs is not None else []
    is_usable = len(names) == len(values) and all(map(is_tvm_tensor, values))
    return dict(zip(names, values, strict=True)) if is_usable else {}


def _code_hash(function: Any) -> int:
    code = tvm.runtime.convert([function.params, function.body])
    return on_deep_stack(lambda: structural_hash(code, map_free_vars=True))
