"""Relax compiles for a GPU, and faults to plant in them."""

import os

import pytest
import tvm
from opencl_kit import load_opencl
from support import relax_faults as faults
from support.relax_gpu_kernels import extent_changed, without_barrier
from support.relax_networks import Weights, function
from support.watching import watched
from tvm import relax
from tvm.relax import op

from relaywatch.ir.compat.devices import has_runtime

GPUS = [
    pytest.param("opencl", marks=pytest.mark.opencl),
    pytest.param("cuda", marks=pytest.mark.cuda),
]


def gpu_target(kind):
    """The marker decides whether OpenCL tests run. CUDA's are skipped where there is none."""
    if kind == "opencl":
        load_opencl()
    if kind == "cuda" and not (has_runtime(kind) and tvm.cuda().exist):
        stop = pytest.fail if "RELAYWATCH_REQUIRE_CUDA" in os.environ else pytest.skip
        stop("there is no CUDA device")
    # PoCL compiles a loop over each work group, and is slow to do so for large ones.
    settings = {"max_num_threads": 16, "max_threads_per_block": 16} if kind == "opencl" else {}
    return tvm.target.Target({"kind": kind, **settings}, host="llvm")


def compile_for(module, target):
    return tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))


def with_fault(place, fault, module, target, **options):
    with faults.planted_after(place, fault):
        return watched(tvm.compile, module, target, **options)


def in_two_kernels():
    """One of them needs barriers."""
    return function({"x": (3, 40)}, lambda emit, x: op.sum(emit(op.nn.softmax(x)), axis=[0]))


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


def dropped_barrier(kernel="main"):
    return faults.in_kernel(kernel, "Evaluate", without_barrier)


def wrong_extent(kernel="main"):
    return faults.in_kernel(
        kernel, "AttrStmt", extent_changed("blockIdx.x", lambda count: count - 1)
    )
