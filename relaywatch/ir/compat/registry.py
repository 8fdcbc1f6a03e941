"""Reads and changes TVM's registry of global functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm

from relaywatch.data.calls import is_runtime_function
from relaywatch.ir.compat.features import has_tvm_ffi


def register_function(name: str, function: Callable[..., Any]) -> None:
    """Register a Python function under `name`, in place of any that has the name."""
    register = tvm.register_global_func if has_tvm_ffi() else tvm.register_func
    register(name, function, override=True)


def remove_function(name: str) -> None:
    """Remove a registered function."""
    if has_tvm_ffi():
        import tvm_ffi

        tvm_ffi.remove_global_func(name)
    else:
        tvm._ffi.registry.remove_global_func(name)


def find_function(name: str) -> Any | None:
    """Return a registered function, or None."""
    return tvm.get_global_func(name, allow_missing=True)


def runtime_function(name: str) -> Any | None:
    """Return one of the VM's own functions, or None for any other name."""
    return find_function(name) if is_runtime_function(name) else None


def function_names() -> frozenset[str]:
    """Return the names of all the registered functions."""
    if has_tvm_ffi():
        import tvm_ffi

        return frozenset(map(str, tvm_ffi.registry.list_global_func_names()))
    return frozenset(tvm._ffi.registry.list_global_func_names())
