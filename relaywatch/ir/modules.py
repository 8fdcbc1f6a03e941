"""Reads a live IRModule in the user's process. Nothing here runs a pass."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import tvm

from relaywatch.data.tensors import digest_of
from relaywatch.ir.tir.nodes import tir

_T = TypeVar("_T")
DEEP_STACK_BYTES = 1 << 30  # address space only: pages are committed as they are touched
_STACK_SIZE_LOCK = threading.Lock()


@dataclass(frozen=True)
class ModuleView:
    """A module's functions at one moment. A pass can mutate a module, but not a function."""

    variables: Mapping[str, Any]
    graph: Mapping[str, Any]
    kernels: Mapping[str, Any]
    attrs: Any = None
    global_infos: Any = None
    type_definitions: Any = None

    @staticmethod
    def of(module: Any) -> ModuleView:
        """Take a view of an IRModule, with its graph-level functions and its PrimFuncs apart."""
        variables, graph, kernels = {}, {}, {}
        for variable, function in module.functions.items():
            name = str(variable.name_hint)
            variables[name] = variable
            if isinstance(function, tir.PrimFunc):
                kernels[name] = function
            else:
                graph[name] = function
        extras = [getattr(module, key, None) for key in ("global_infos", "type_definitions")]
        return ModuleView(variables, graph, kernels, getattr(module, "attrs", None), *extras)

    def same_as(self, other: ModuleView) -> bool:
        """Whether both views hold the very same function objects."""
        return same_objects(self.graph, other.graph) and same_objects(self.kernels, other.kernels)


def same_objects(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two mappings have the same names, for the very same TVM objects."""
    return len(first) == len(second) and is_part_of(first, second)


def is_part_of(part: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    """Whether `whole` has each of the TVM objects of `part`, under the same name."""
    return all(name in whole and whole[name].same_as(item) for name, item in part.items())


def on_deep_stack(work: Callable[[], _T]) -> _T:
    """Return `work()`, computed in a thread with a very large stack.

    TVM's visitors recurse once per operator, which overflows a usual stack on deep graphs.
    """
    results: list[_T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    with _STACK_SIZE_LOCK:
        usual = threading.stack_size(DEEP_STACK_BYTES)
        try:
            thread.start()
        except RuntimeError:  # a limit on address space
            return work()
        finally:
            threading.stack_size(usual)
    thread.join()
    if errors:
        raise errors[0]
    return results[0]


def saved_digest(function: Any) -> str:
    """Return a hash of a function's JSON. Unlike the structural hash, it ignores nothing."""
    return digest_of(tvm.ir.save_json(function).encode())
