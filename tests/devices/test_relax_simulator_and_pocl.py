"""The simulator and PoCL agree on dlight's schedules, after every pass."""

import numpy as np
import pytest
import tvm
from opencl_kit import load_opencl
from support import relax_gpu_kernels as kernels

from relaywatch.check.gpu.lowering_history import with_histories
from relaywatch.data.device import Device
from relaywatch.data.execution import KernelCall
from relaywatch.data.recording import RecordedStep
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor
from relaywatch.execute.device.launch import launch
from relaywatch.ir.compat.devices import target_text
from relaywatch.ir.tir.interpreter import interpret
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.lowering.device_builds import build_for_device
from relaywatch.ir.tir.source import save_kernel

pytestmark = pytest.mark.opencl


def stages_of(module, target):
    """The scheduled kernel, and then the kernel after each pass that changes it."""
    functions, steps = {"main": module["main"]}, []

    def snapshot():
        return Snapshot(None, {"main": save_kernel(functions["main"], functions)[0]})

    @tvm.instrument.pass_instrument
    class Record:
        def run_after_pass(self, module, info):
            if info.name == "tirx.ConvertSSA":  # which is given a half-made module
                return
            functions.update({name.name_hint: each for name, each in module.functions.items()})
            steps.append(RecordedStep(info.name, snapshot=snapshot()))

    original = snapshot()
    with tvm.transform.PassContext(opt_level=3, instruments=[Record()]):
        tvm.compile(module, target)
    original, steps = with_histories(original, steps)
    stages = {original.kernels["main"]: "the schedule"}
    for step in steps:
        stages.setdefault(step.snapshot.kernels["main"], step.pass_name)
    return stages


@pytest.mark.parametrize("rule", ["Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback"])
def test_both_give_the_same_result_at_every_stage(rule):
    load_opencl()
    target, random = kernels.target_for("opencl"), np.random.default_rng(0)
    module, device = (
        kernels.seeded(rule, target, seed=0),
        Device("opencl", target=target_text(target)),
    )
    shapes = [[int(size) for size in each.ty.shape] for each in module["main"].params]
    arrays = [random.standard_normal(shape).astype("float32") for shape in shapes]
    call = KernelCall(tuple(map(Tensor.of, arrays)), tuple((n, 0) for n in range(len(arrays))), 255)
    stages = stages_of(module, target)
    assert {"s_tir.LowerOpaqueBlock", "tirx.SplitHostDevice"} <= set(stages.values())
    for kernel, name in stages.items():
        build = build_for_device(load(kernel), kernel, device)
        expected = launch(build.function, tvm.opencl(), "main", call).written[-1].array
        options = {"poison_byte": 255, "max_stores": 10**6, "synced": kernel.synced_scopes}
        found = interpret(load(kernel).functions, "", [each.copy() for each in arrays], **options)
        np.testing.assert_allclose(found[-1], expected, 1e-4, 1e-5, err_msg=name)
