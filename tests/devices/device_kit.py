"""GPU compiles, an OpenCL device for TVM, and RPC servers on this machine."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
import tvm
import tvm_ffi
from support import relax_faults as faults
from support.relax_networks import Weights, function
from tvm import relax
from tvm.relax import op

from relaywatch.ir.devices import has_runtime
from relaywatch.ir.tir.nodes import dtype_of, kind_of, tir

SOURCE = Path(__file__).parent / "opencl"
GPUS = [pytest.param("opencl", marks=pytest.mark.opencl), "cuda"]


@cache
def opencl_library():
    """Built once for each TVM and each version of the source."""
    home, ffi = Path(tvm.__file__).parent, Path(tvm_ffi.__file__).parent
    key = hashlib.sha256((SOURCE / "device.cc").read_bytes() + bytes(home)).hexdigest()[:16]
    folder = Path(tempfile.gettempdir()) / f"relaywatch-tests-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    os.environ["POCL_CACHE_DIR"] = str(folder / "pocl")
    library = folder / f"opencl-{key}.so"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            includes = [SOURCE / "include", home / "include", home / "src/runtime", ffi / "include"]
            command = ["g++", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"]
            command += [SOURCE / "device.cc", "-o", library, *(f"-I{path}" for path in includes)]
            command += [f"-L{home}/lib", f"-L{ffi}/lib", "-ltvm_runtime", "-ltvm_ffi", "-lOpenCL"]
            subprocess.run(command, check=True)
    return library


def gpu_target(kind):
    """The marker decides whether OpenCL tests run. CUDA's are skipped where there is none."""
    if kind == "opencl" and not has_runtime(kind):
        ctypes.CDLL(str(opencl_library()))
    if kind == "cuda" and not (has_runtime(kind) and tvm.cuda().exist):
        pytest.skip("there is no CUDA device")
    # PoCL compiles a loop over each work group, and is slow to do so for large ones.
    settings = {"max_num_threads": 16, "max_threads_per_block": 16} if kind == "opencl" else {}
    return tvm.target.Target({"kind": kind, **settings}, host="llvm")


def compile_for(module, target):
    return tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))


def classifier():
    weights = Weights()

    def body(emit, x):
        scores = emit(op.nn.softmax(emit(op.matmul(x, weights.kernel(24, 40, fan_in=24)))))
        return scores, op.sum(op.multiply(scores, scores), axis=[0])

    return function({"x": (6, 24)}, body)


def mirror(scope="shared"):
    """Each thread reads what another has put in shared memory, so it needs a barrier."""
    te = tvm.te
    data = te.placeholder((4, 16), name="data")
    staged = te.compute(data.shape, lambda i, j: data[i, j] * 2, name="staged")
    result = te.compute(data.shape, lambda i, j: staged[i, 15 - j] + 1, name="result")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([data, result]))
    producer = schedule.get_sblock("staged")
    row, column = schedule.get_loops(schedule.get_sblock("result"))
    schedule.compute_at(producer, row)
    if scope != "global":
        schedule.set_scope(producer, 0, scope)
    schedule.bind(row, "blockIdx.x")
    schedule.bind(column, "threadIdx.x")
    schedule.bind(schedule.get_loops(producer)[-1], "threadIdx.x")
    return schedule.mod


def _without_barrier(statement):
    is_barrier = kind_of(statement.value) == "Call" and "storage_sync" in statement.value.op.name
    return tir.Evaluate(0) if is_barrier else None


def _one_block_fewer(attribute):
    if attribute.attr_key != "thread_extent" or attribute.node.thread_tag != "blockIdx.x":
        return None
    extent = tir.const(int(attribute.value) - 1, dtype_of(attribute.value))
    return tir.AttrStmt(attribute.node, attribute.attr_key, extent, attribute.body)


def dropped_barrier(kernel="main"):
    return faults.in_kernel(kernel, "Evaluate", _without_barrier)


def wrong_extent(kernel="main"):
    return faults.in_kernel(kernel, "AttrStmt", _one_block_fewer)
