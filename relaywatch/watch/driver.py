"""Runs the user's `driver` on a stand-in for `relax.VirtualMachine`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from relaywatch.check import CannotAnswer, DoesNotFit, DrivenModule
from relaywatch.data.tensors import Returned, Tensor, Value
from relaywatch.errors import Unsupported, UsageError, brief
from relaywatch.intercept.calls import redirecting_runtime_calls
from relaywatch.ir.compat.arrays import as_tvm_tensor, tensor_data
from relaywatch.ir.compat.values import to_tvm_value
from relaywatch.record.call_values import Arguments

_FETCHED_TOO_EARLY = (
    " An object such as a cache can be given only to the VM, and to `vm.builtin` functions that "
    "the driver gets from `tvm.get_global_func`."
)


def run_driver(driver: Callable[..., Any], module: DrivenModule) -> None:
    """Call the driver. Raises what `module` raised, or `UsageError` for the driver's own error."""
    machine = VirtualMachine(module)
    try:
        with redirecting_runtime_calls(machine.call_runtime):
            driver(machine)
    except (DoesNotFit, CannotAnswer, InterruptedError):
        raise
    except Exception as error:
        hint = _FETCHED_TOO_EARLY if WorkerObject.__name__ in str(error) else ""
        raise UsageError(f"`driver` raised {brief(error).rstrip('.')}.{hint}") from error


@dataclass(frozen=True)
class WorkerObject:
    """Stands for an object, such as a KV cache, that stays in the worker's process."""

    origin: Returned


class VirtualMachine:
    """Has the calling methods of `relax.VirtualMachine`. Its results are the original's."""

    def __init__(self, module: DrivenModule) -> None:
        self._module = module
        self._inputs: dict[str, Sequence[Any]] = {}
        self._outputs: dict[str, Any] = {}

    @property
    def module(self) -> VirtualMachine:
        """Itself, for code that takes its functions from `vm.module`."""
        return self

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def set_input(self, name: str, *arguments: Any) -> None:
        """Set the arguments for `invoke_stateful`."""
        self._inputs[name] = arguments

    def invoke_stateful(self, name: str) -> None:
        """Call a function on the arguments that `set_input` was given."""
        self._outputs[name] = self._call(name, *self._inputs.get(name, ()))

    def get_outputs(self, name: str) -> Any:
        """Return the results of the last `invoke_stateful` of a function."""
        return self._outputs[name]

    def call_runtime(self, function: Callable[..., Any], name: str, raw: Sequence[Any]) -> Any:
        """Call a runtime function: in the worker, if it takes or makes an object."""
        is_remote = name.endswith("_create") or Arguments(raw, _origin_of).objects
        return self._call(name, *raw) if is_remote else function(*raw)

    def _call(self, name: str, *raw: Any) -> Any:
        try:
            values = Arguments(raw, _origin_of).values()
        except Unsupported as error:
            raise DoesNotFit(
                f"Bad `driver`: its call of {name} is not kept, since {error}"
            ) from None
        result = self._module.call(name, values)
        for given, before, after in zip(raw, values, result.arguments, strict=False):
            is_comparable = isinstance(before, Tensor) and len(raw) == len(result.arguments)
            if is_comparable and after not in (None, before):
                _overwrite(given, after)
        return _as_tvm(result.returned)


def _origin_of(value: Any) -> Returned | None:
    return value.origin if isinstance(value, WorkerObject) else None


def _overwrite(given: Any, content: Tensor | None) -> None:
    if content is not None and isinstance(given, np.ndarray):
        given[...] = content.array
    elif content is not None:
        tensor_data(content).copyto(as_tvm_tensor(given))


def _as_tvm(value: Value) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_tvm, value))
    if isinstance(value, Returned):
        return WorkerObject(value)
    return tensor_data(value) if isinstance(value, Tensor) else to_tvm_value(value)
