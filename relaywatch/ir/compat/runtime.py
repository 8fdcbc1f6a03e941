"""TVM's runtime modules, functions and objects, as far as recording their calls needs them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import tvm

from relaywatch.ir.compat.features import has_tvm_ffi


def module_class() -> Any:
    """Return the class that defines `get_function` for all runtime modules."""
    return import_module("tvm_ffi").Module if has_tvm_ffi() else tvm.runtime.Module


def function_class() -> Any:
    """Return the class of the runtime's functions."""
    return import_module("tvm_ffi").Function if has_tvm_ffi() else tvm.runtime.PackedFunc


def registry_module() -> Any:
    """Return the Python module whose `_get_global_func` serves every lookup of a function."""
    return import_module("tvm_ffi.core" if has_tvm_ffi() else "tvm._ffi.registry")


def module_kind(module: Any) -> str:
    """Return a runtime module's kind, such as `llvm` or `relax.VirtualMachine`."""
    return str(module.kind if has_tvm_ffi() else module.type_key)


def address_of(value: Any) -> int | None:
    """Return the address of a TVM object, which all its Python wrappers share, or None."""
    if has_tvm_ffi():
        return value.__chandle__() if hasattr(type(value), "__chandle__") else None
    kinds = (tvm.runtime.Object, tvm.runtime.Module, tvm.runtime.PackedFunc)
    return ctypes.cast(value.handle, ctypes.c_void_p).value if isinstance(value, kinds) else None


def with_wrapper(function: Any, wrapper: Callable[..., Any]) -> Any:
    """Return a function whose calls from Python go to `wrapper`, which first gets the original.

    To TVM it is still the same function. `function` is used up, and must not be called again.
    """
    kind = _wrapped_class()
    if has_tvm_ffi():
        wrapped = kind.__new__(kind)
        wrapped.__move_handle_from__(function)
        wrapped.release_gil = function.release_gil
    else:
        wrapped, function.__class__ = function, kind
    wrapped.wrapper = wrapper
    return wrapped


@cache
def _wrapped_class() -> Any:
    base = function_class()

    def call(self: Any, *arguments: Any) -> Any:
        return self.wrapper(base.__call__.__get__(self), *arguments)

    return type(base.__name__, (base,), {"__call__": call, "__module__": base.__module__})
