"""GPU compiles, on PoCL, and on CUDA wherever there is one."""

import itertools

import pytest
import rpc_kit
import tvm
from device_kit import (
    GPUS,
    classifier,
    compile_for,
    dropped_barrier,
    gpu_target,
    mirror,
    with_fault,
    wrong_extent,
)
from opencl_kit import opencl_library
from support import relax_faults as faults
from support.relax_networks import function, tiny
from support.watching import blame, statuses, watched
from tvm import relax, te
from tvm.relax import op

from relaywatch import RelayWatch, UsageError
from relaywatch.check.gpu.races import KNOWN_FAULT
from relaywatch.intercept.patches import patched
from relaywatch.ir.compat.registry import register_function, remove_function
from relaywatch.ir.tir.nodes import tir

PLANTED = ("drift", faults.PLANTED)


@pytest.fixture(params=GPUS)
def target(request):
    return gpu_target(request.param)


def test_a_network_ends_clean_with_no_step_skipped(target):
    report = watched(compile_for, classifier(), target)
    ran = statuses(report)
    assert (report.verdict, report.warnings) == ("clean", ())
    assert set(ran.values()) <= {"exact", "rounding"}
    levels = {"LegalizeOps", "ApplyDefaultSchedule", "s_tir.LowerCrossThreadReduction"}
    assert levels | {"s_tir.ThreadSync", "tirx.SplitHostDevice", "codegen"} <= set(ran)
    assert report.environment["device"] == f"{target.kind.name}:0"


@pytest.mark.parametrize("place", ["s_tir.InferFragment", "tirx.MakePackedAPI"])
def test_a_dropped_barrier_is_blamed_and_not_put_back(target, place):
    fault = dropped_barrier(lambda names: names[-1])
    report = with_fault(place, fault, mirror(), target)
    assert "in the simulator, kernel main has a race" in report.culprit.reason
    assert blame(report) == PLANTED
    assert len(report.findings) == 1


@pytest.mark.opencl
def test_a_thread_sync_that_does_nothing_is_blamed_though_the_module_is_the_same():
    target = gpu_target("opencl")
    idle = tvm.transform.module_pass(lambda module, _: module, 0, "s_tir.ThreadSync")
    with patched(tvm.s_tir.transform, "ThreadSync", lambda _, scope: idle):
        report = watched(tvm.compile, mirror(), target)
    assert blame(report) == ("drift", "s_tir.ThreadSync")
    syncs = [step.status for step in report.steps if step.pass_name == "s_tir.ThreadSync"]
    assert syncs == ["drift", "unchanged", "unchanged"]


@pytest.mark.opencl
def test_a_pipeline_without_thread_sync_is_told_so():
    watch, target = RelayWatch(), gpu_target("opencl")
    with tvm.transform.PassContext(disabled_pass=["s_tir.ThreadSync"], instruments=[watch]):
        tvm.compile(mirror(), target)
    assert blame(watch.report) == ("drift", "codegen")
    assert "ThreadSync never ran" in watch.report.culprit.reason


@pytest.mark.parametrize("place", ["s_tir.LowerOpaqueBlock", "s_tir.LowerThreadAllreduce"])
def test_a_wrong_thread_extent_is_blamed(target, place):
    report = with_fault(place, wrong_extent(), mirror(), target)
    assert blame(report) == PLANTED
    assert report.culprit.tensor.figures.where == "only batch index 3"
    assert "never written" in report.culprit.reason


def test_a_workspace_that_still_holds_the_last_runs_answer_hides_nothing(target):
    data = te.placeholder((64,))
    doubled = te.compute((64,), lambda i: data[i] * 2, name="doubled")
    schedule = tvm.s_tir.Schedule(
        te.create_prim_func([data, te.compute((64,), lambda i: doubled[63 - i], name="result")])
    )
    for name in ("doubled", "result"):
        blocks, threads = schedule.split(schedule.get_loops(name)[0], [None, 16])
        schedule.bind(blocks, "blockIdx.x")
        schedule.bind(threads, "threadIdx.x")
    inputs = [[float(n) for n in range(64)]]
    report = with_fault("tirx.StorageRewrite", wrong_extent(), schedule.mod, target, inputs=inputs)
    assert blame(report) == PLANTED


def test_a_device_fault_costs_one_step_and_a_later_bug_is_still_found(target):
    def far_away(store):
        return tir.BufferStore(store.buffer, store.value, [store.indices[0] * 9_999_999 + 2**30])

    def undo(module, _):
        return saved[0]

    saved = []
    save = tvm.transform.module_pass(lambda module, _: saved.append(module) or module, 0, "Save")
    stray = faults.in_kernel("main", "BufferStore", far_away, "Stray", lambda count: count - 1)
    passes = [save, stray, tvm.transform.module_pass(undo, 0, "Undo"), wrong_extent()]
    report = with_fault("tirx.StorageRewrite", tvm.transform.Sequential(passes), mirror(), target)
    found = [(finding.pass_name, finding.status) for finding in report.findings]
    assert found == [("Stray", "crash"), (faults.PLANTED, "drift")]
    assert target.kind.name != "cuda" or "illegal" in report.culprit.reason.lower()


def test_results_that_vary_are_a_likely_race_even_if_the_first_run_is_right(target):
    launches = itertools.count()
    register_function("test.lateness", lambda: int(next(launches) >= 2))

    @tvm.transform.module_pass(opt_level=0, name=faults.PLANTED)
    def plant(module, _):
        late, main = tir.Var("late", "int32"), module["main"]

        def shifted(store):
            return tir.BufferStore(store.buffer, store.value + late, store.indices)

        body = faults.rewrite(main.body, ["BufferStore"], shifted)
        asked = tir.Bind(late, tir.call_packed("test.lateness"))
        return tvm.IRModule({"main": main.with_body(tir.SeqStmt([asked, body]))})

    def lower(module):
        with target:
            return plant(module)

    report = watched(lower, mirror())
    assert blame(report) == PLANTED
    assert "race" in report.culprit.reason


def test_a_hook_on_the_generated_source_is_part_of_codegen(target):
    name = f"tvm_callback_{target.kind.name}_postproc"
    register_function(name, lambda source, _: source.replace("(15 - ", "(14 - "))
    try:
        report = watched(tvm.compile, mirror(), target)
    finally:
        remove_function(name)
    assert blame(report) == ("drift", "codegen")


@pytest.mark.opencl
def test_a_fault_that_only_the_device_has_shows_against_the_cpu(workers_environment):
    workers_environment.setenv("TEST_OPENCL_PRELUDE", "#undef tanh\n#define tanh(x) sin(x)")
    module = function({"x": (2, 8)}, lambda emit, x: op.exp(emit(op.tanh(op.abs(x)), "squashed")))
    report = watched(compile_for, module, gpu_target("opencl"))
    assert [finding.pass_name for finding in report.findings] == ["input"]
    assert "wrong on opencl:0" in report.culprit.reason
    assert report.culprit.tensor.name == "squashed"


@pytest.mark.opencl
def test_a_kernel_that_the_driver_rejects_is_run_on_the_cpu_or_skipped(workers_environment):
    workers_environment.setenv("TEST_OPENCL_PRELUDE", "#error no")
    report = watched(compile_for, tiny(), gpu_target("opencl"))
    assert blame(report) == ("inconclusive", None)
    assert statuses(report)["LegalizeOps"] == "exact"
    assert any("ran on the CPU" in warning for warning in report.warnings)


def test_unscheduled_kernels_run_on_the_device_that_is_named(target):
    fault = faults.on_tensor(0, faults.scaled(1.001))
    pipeline = tvm.transform.Sequential([fault, relax.transform.LegalizeOps()])
    report = watched(pipeline, tiny(), device=tvm.device(target.kind.name))
    assert blame(report) == PLANTED
    assert (statuses(report)["LegalizeOps"], report.warnings) == ("exact", ())
    assert report.environment["device"] == f"{target.kind.name}:0"


@pytest.mark.opencl
def test_a_kernel_that_was_never_scheduled_is_a_crash_in_codegen():
    target = gpu_target("opencl")
    data = te.placeholder((1 << 16,))
    module = tvm.IRModule({"main": te.create_prim_func([data, tvm.topi.negative(data)])})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tir.transform, "VerifyMemory", lambda: tvm.transform.Sequential([]))
        report = watched(tvm.compile, module, target)
    assert blame(report) == ("crash", "codegen")
    assert "never scheduled" in report.culprit.reason
    assert report.culprit.suspects == ()


@pytest.mark.opencl
def test_a_cuda_compile_can_be_checked_on_opencl_up_to_its_own_intrinsics():
    gpu_target("opencl")
    cuda = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    report = with_fault("s_tir.InferFragment", dropped_barrier(), mirror(), cuda, device="opencl")
    assert blame(report) == PLANTED
    assert statuses(report)["codegen"] == "skipped"


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("metal", "no runtime for metal"),
        ("tpu", "not one that RelayWatch knows"),
        ("cuda:one", "as in cuda:1"),
        ("rpc://127.0.0.1", "needs a host and a port"),
        ("tracker://127.0.0.1:9190", "needs the device's key"),
        ("http://127.0.0.1:9090", "starts with http://"),
        ("rpc://127.0.0.1:9090/sim", "runs on this machine"),
        (3, "not one that RelayWatch knows"),
    ],
)
def test_a_bad_device_is_refused_before_the_compile(device, words):
    with pytest.raises(UsageError, match=words):
        RelayWatch(device=device)


@pytest.mark.opencl
@pytest.mark.parametrize("fault", [dropped_barrier, wrong_extent])
def test_the_same_faults_are_blamed_on_a_remote_gpu(fault):
    target = gpu_target("opencl")
    with rpc_kit.server(load_library=str(opencl_library())) as server:
        address = f"rpc://{rpc_kit.HOST}:{server.port}"
        report = with_fault("s_tir.InferFragment", fault(), mirror(), target, device=address)
    assert blame(report) == PLANTED
    assert {step.reason for step in report.steps if step.status == "skipped"} <= {KNOWN_FAULT}
    assert report.environment["device"] == "remote opencl:0"
