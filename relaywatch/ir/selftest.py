"""Tries the parts of TVM that RelayWatch needs. Any of them may crash, so each gets a process."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from relaywatch.data.device import GPUS
from relaywatch.ir.compat.features import has_module, has_tirx, package_version, require_tvm


def tvm_version() -> str:
    tvm = require_tvm()
    if has_tirx():
        return f"{tvm.__version__}, with Relax"
    if has_module("tvm.relay"):
        return f"{tvm.__version__}, with Relay"
    raise RuntimeError(f"{tvm.__version__} has no Relay, and its Relax is too early")


def saving() -> str:
    tvm = require_tvm()
    tvm.ir.load_json(tvm.ir.save_json(tvm.IRModule({"main": _kernel()})))
    ffi = package_version("apache-tvm-ffi")
    return "modules can be saved" + (f" with apache-tvm-ffi {ffi}" if ffi and has_tirx() else "")


def llvm() -> str:
    from relaywatch.ir.compat.arrays import aligned_copy, to_tvm
    from relaywatch.ir.tir.kernel import load
    from relaywatch.ir.tir.source import save_kernel

    data, result = aligned_copy(np.ones(4, "float32")), aligned_copy(np.zeros(4, "float32"))
    load(save_kernel(_kernel(), {})[0]).minimal_build(0).function(to_tvm(data), to_tvm(result))
    if not (result == 2).all():
        raise RuntimeError(f"a compiled kernel computes 1 + 1 as {result[0]}")
    major = require_tvm().target.codegen.llvm_version_major()
    return f"LLVM {major} compiles and runs a kernel on this machine"


def devices() -> str:
    tvm = require_tvm()
    present = [kind for kind in GPUS if tvm.device(kind, 0).exist]
    return ", ".join(["cpu", *present])


def _kernel() -> Any:
    te = importlib.import_module("tvm.te")
    data = te.placeholder((4,), "float32")
    return te.create_prim_func([data, te.compute((4,), lambda i: data[i] + 1)])
