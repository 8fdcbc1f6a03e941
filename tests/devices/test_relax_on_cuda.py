"""What is particular to CUDA. Trouble with the machine or the driver is never a pass's fault."""

import fcntl
import os
from pathlib import Path

import pytest
import tvm
from device_kit import compile_for, gpu_target, in_two_kernels, mirror
from support import relax_gpu_kernels as kernels
from support.relax_networks import function
from support.watching import blame, statuses, watched
from tvm import te
from tvm.relax import op

pytestmark = pytest.mark.cuda
IS_STAND_IN = "CUDA_STAND_IN" in os.environ


@pytest.fixture
def target():
    return gpu_target("cuda")


def test_a_cuda_graph_is_no_fault(target):
    config = {"relax.backend.use_cuda_graph": True}
    report = watched(compile_for, in_two_kernels(), target, config=config, mode="bisect")
    assert blame(report) == ("clean", None)
    assert "RewriteCUDAGraph" in statuses(report)


def test_fast_math_is_no_fault_of_the_device(target):
    module = function({"x": (8, 32)}, lambda emit, x: op.tanh(x))
    report = watched(tvm.relax.transform.LegalizeOps(), module, device="cuda")
    assert (report.verdict, report.environment["device"]) == ("clean", "cuda:0")


def test_code_is_built_for_the_users_architecture_and_another_gpu_blames_no_pass(target):
    other = "sm_75" if tvm.cuda().compute_version != "7.5" else "sm_80"
    report = watched(tvm.compile, mirror(), kernels.target_for("cuda", arch=other))
    assert (*blame(report), report.reason_code) == ("inconclusive", None, "no device")
    assert "NO_BINARY_FOR_GPU" in report.reason


def test_more_shared_memory_than_the_gpu_has_blames_no_pass(target):
    data = te.placeholder((1 << 16,), name="data")
    staged = te.compute(data.shape, lambda i: data[i] * 2, name="staged")
    result = te.compute(data.shape, lambda i: staged[65535 - i], name="result")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([data, result]))
    block, _, thread = schedule.split(schedule.get_loops("result")[0], [1, None, 256])
    schedule.compute_at("staged", block)
    schedule.set_scope("staged", 0, "shared.dyn")
    schedule.bind(block, "blockIdx.x")
    for loop in (thread, schedule.split(schedule.get_loops("staged")[-1], [None, 256])[1]):
        schedule.bind(loop, "threadIdx.x")
    report = watched(tvm.compile, schedule.mod, target)
    assert (*blame(report), report.reason_code) == ("inconclusive", None, "no device")
    assert "dynamic shared memory" in report.reason


@pytest.mark.skipif(not IS_STAND_IN, reason="only an administrator can make a GPU exclusive")
def test_a_gpu_that_another_process_holds_is_simulated(target, workers_environment):
    with Path("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        workers_environment.setenv("STAND_IN_EXCLUSIVE", str(Path("lock").resolve()))
        report = watched(tvm.compile, mirror(), target)
    assert (report.verdict, report.environment["device"]) == ("clean", "sim")
    assert "busy or unavailable" in report.warnings[0]


@pytest.mark.skipif(IS_STAND_IN, reason="the stand-in has neither float16 nor tensor cores")
def test_a_matmul_on_tensor_cores_is_clean(target):
    module = kernels.scheduled("Matmul", kernels.product(128, 128, 128, "float16"), target)
    assert blame(watched(tvm.compile, module, target)) == ("clean", None)
