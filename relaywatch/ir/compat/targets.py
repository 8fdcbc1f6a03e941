"""Target options, code generators and their output, on every version."""

from __future__ import annotations

import platform
from typing import Any

import tvm

from relaywatch.ir.compat.features import (
    has_options_from_name,
    has_tvm_compile,
    has_tvm_ffi,
    needs_host_triple,
)
from relaywatch.ir.compat.nodes import tir

# What MakePackedAPI puts before a function's `global_symbol`.
PACKED_PREFIX = "__tvm_ffi_" if has_tvm_ffi() else ""
# The source of the function that builds a module of kernels with TVM's whole pipeline.
BUILD_SOURCE = "tvm.compile" if has_tvm_compile() else "tvm.build"


def option_types(kind: str) -> dict[str, str]:
    """Return the options of a kind of target, each with the name of its type."""
    if has_options_from_name():
        options = tvm.target.TargetKind.options_from_name(kind)
    else:
        options = tvm.target.Target(kind).kind.options
    return {str(name): str(type_name) for name, type_name in options.items()}


def host_triple() -> str | None:
    """Return the triple that an LLVM target must name to mean this machine, if it must name one."""
    is_needed = needs_host_triple() and platform.system() == "Linux"
    return f"{platform.machine()}-linux-gnu" if is_needed else None


def llvm_source(library: Any) -> str:
    """Return the LLVM IR of a built module."""
    return str(library.inspect_source("ll") if has_tvm_ffi() else library.get_source("ll"))


def build_kernel(module: Any, entry: str, target: Any) -> Any:
    """Build a module of one kernel with TVM's whole pipeline, and return the runtime module."""
    if not has_tvm_compile():
        return tvm.build(module, target=target)
    return tir.build(tvm.IRModule({entry: module[entry].with_attr("global_symbol", entry)}), target)
