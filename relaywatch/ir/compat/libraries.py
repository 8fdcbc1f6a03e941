"""Turns a module that LLVM has built into a shared library's bytes, and loads those."""

from __future__ import annotations

import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import tvm

from relaywatch.ir.compat.features import has_linkers_in_support, has_tvm_ffi

# A missing function must fail the load, and not kill a call, for which `codegen` would be blamed.
# C++'s libraries are left out, since they take most of a link's time.
_LINK_OPTIONS = ("-Wl,-z,now,--no-as-needed", "-nostdlib", "-lm", "-lc")


def has_linker() -> bool:
    """Whether TVM finds a C compiler, with which to link."""
    return _linker().get_cc() is not None


def _linker() -> Any:
    return import_module("tvm.support.cc" if has_linkers_in_support() else "tvm.contrib.cc")


def linked(library: Any) -> bytes:
    """Return a module as a shared library. Raises whatever TVM does if linking fails."""
    with tempfile.TemporaryDirectory() as folder:
        code, path = Path(folder, "kernel.o"), Path(folder, "kernel.so")
        (library.write_to_file if has_tvm_ffi() else library.save)(str(code), "o")
        _linker().create_shared(str(path), [str(code)], list(_LINK_OPTIONS))
        return path.read_bytes()


def load_linked(content: bytes) -> Any:
    """Return the module that `linked` was given."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.so")).write_bytes(content)
        return tvm.runtime.load_module(str(path))
