"""The probes of `relaywatch doctor`. Any of them may crash, so they run in a child process."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaywatch.data.device import GPUS
from relaywatch.errors import brief
from relaywatch.ir.compat.features import has_tvm_ffi
from relaywatch.ir.compat.support import find_problem, package_version, require_tvm
from relaywatch.ir.dialects import default_dialect


@dataclass(frozen=True)
class ProbeResult:
    """What a probe found. `has_remedy` says that `detail` already tells the user what to do."""

    is_ok: bool
    detail: str
    has_remedy: bool = False


def run_probe(probe: Callable[[], str]) -> ProbeResult:
    """Run one of the functions below, each of which describes what works, or raises."""
    if problem := find_problem():
        return ProbeResult(False, problem.message, has_remedy=problem.import_error is None)
    try:
        return ProbeResult(True, probe())
    except Exception as error:
        return ProbeResult(False, brief(error))


def tvm_version() -> str:
    """Describe TVM's version and its graph-level IR."""
    return f"{require_tvm().__version__}, with {default_dialect().name.capitalize()}"


def saving() -> str:
    """Save and load a module, which crashes if TVM and tvm-ffi do not match."""
    tvm = require_tvm()
    tvm.ir.load_json(tvm.ir.save_json(tvm.IRModule({"main": _kernel()})))
    ffi = package_version("apache-tvm-ffi")
    return "modules can be saved" + (f" with apache-tvm-ffi {ffi}" if ffi and has_tvm_ffi() else "")


def llvm() -> str:
    """Compile and run a small kernel."""
    from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
    from relaywatch.ir.tir.builds import BuildOptions
    from relaywatch.ir.tir.kernel import load
    from relaywatch.ir.tir.source import save_kernel

    data, result = aligned_copy(np.ones(4, "float32")), aligned_copy(np.zeros(4, "float32"))
    load(save_kernel(_kernel(), {})[0]).minimal_build(BuildOptions()).compiled.function(
        to_tvm(data), to_tvm(result)
    )
    if not (result == 2).all():
        raise RuntimeError(f"a compiled kernel computes 1 + 1 as {result[0]}")
    major = require_tvm().target.codegen.llvm_version_major()
    return f"LLVM {major} compiles and runs a kernel on this machine"


def devices() -> str:
    """List the devices that TVM finds."""
    tvm = require_tvm()
    present = [kind for kind in GPUS if tvm.device(kind, 0).exist]
    return ", ".join(["cpu", *present])


def _kernel() -> Any:
    te = importlib.import_module("tvm.te")
    data = te.placeholder((4,), "float32")
    return te.create_prim_func([data, te.compute((4,), lambda i: data[i] + 1)])
