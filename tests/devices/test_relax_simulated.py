"""GPU compiles that are checked to the end with no GPU."""

from pathlib import Path

import pytest
import tvm
from device_kit import compile_for, dropped_barrier, in_two_kernels, mirror, with_fault
from support import relax_faults as faults
from support import relax_gpu_kernels as kernels
from support import relax_networks as networks
from support.watching import blame, statuses, watched
from tvm import te
from tvm.relax import op

from relaywatch import RelayWatch
from relaywatch.check.gpu import simulator_budget
from relaywatch.intercept.patches import patched
from relaywatch.ir.tir.nodes import tir

CUDA, METAL = kernels.target_for("cuda"), kernels.target_for("metal")
CLEAN, PLANTED = ("clean", None), ("drift", faults.PLANTED)


def simulated(module, target=CUDA, **options):
    return watched(tvm.compile, module, target, device="sim", **options)


def test_the_simulator_is_the_default_without_the_gpu_and_the_report_says_so(capsys):
    report = watched(compile_for, in_two_kernels(), METAL)
    assert (*blame(report), report.environment["device"]) == (*CLEAN, "sim")
    assert [name for name, status in statuses(report).items() if status == "skipped"] == ["codegen"]
    assert report.coverage.kernels_simulated == report.coverage.kernels_run != ()
    assert "the device's compiler was not run" in capsys.readouterr().err


def test_a_compile_that_fails_for_want_of_the_gpus_toolkit_blames_no_step():
    if Path("/opt/rocm").exists():
        pytest.skip("this machine has ROCm")
    watch = RelayWatch(effort="quick")
    with pytest.raises(RuntimeError, match="ROCm"), tvm.transform.PassContext(instruments=[watch]):
        tvm.compile(mirror(), tvm.target.Target({"kind": "rocm", "mcpu": "gfx90a"}, host="llvm"))
    assert blame(watch.report) == ("inconclusive", None)
    assert "ROCm" in watch.report.reason


def test_choosing_the_cpu_checks_only_what_a_cpu_can_run():
    report = watched(tvm.compile, mirror(), CUDA, device="cpu")
    assert (report.verdict, report.reason_code) == ("inconclusive", "needs GPU")
    assert report.coverage.kernels_simulated == ()


@pytest.mark.parametrize(
    ("kind", "rule", "seed", "found"),
    [
        ("barrier", "GEMV", 24000, "race"),
        ("extent", "Fallback", 13000, "uninitialised memory"),
        ("shared index", "Transpose", 38000, "race"),
        ("shared index", "GeneralReduction", 14000, "out of bounds"),
        ("shuffle", "Reduction", 19001, "wrong values"),
    ],
)
def test_a_planted_fault_is_blamed_on_its_pass(kind, rule, seed, found):
    module = kernels.seeded(rule, CUDA, seed)
    report = with_fault(*kernels.seeded_fault(kind, seed), module, CUDA, device="sim")
    assert (*blame(report), report.culprit.kind, len(report.findings)) == (*PLANTED, found, 1)


def test_barriers_that_are_never_placed_are_blamed_on_thread_sync_or_else_on_codegen():
    idle = tvm.transform.module_pass(lambda module, _: module, 0, "s_tir.ThreadSync")
    with patched(tvm.s_tir.transform, "ThreadSync", lambda _, scope: idle):
        assert blame(simulated(mirror())) == ("drift", "s_tir.ThreadSync")
    watch = RelayWatch(device="sim", effort="quick")
    with tvm.transform.PassContext(disabled_pass=["s_tir.ThreadSync"], instruments=[watch]):
        tvm.compile(mirror(), CUDA)
    assert blame(watch.report) == ("drift", "codegen")
    assert "ThreadSync never ran" in watch.report.culprit.reason


def test_a_lone_pass_may_not_drop_the_barriers_that_a_kernel_came_with():
    passes = tvm.s_tir.transform
    flat = [passes.PlanAndUpdateBufferAllocationLocation(), passes.ConvertBlocksToOpaque()]
    flat += [passes.LiftThreadBinding(), passes.LowerOpaqueBlock(), tir.transform.FlattenBuffer()]
    synced = tvm.transform.Sequential([*flat, passes.ThreadSync("shared")])(mirror())
    assert blame(watched(dropped_barrier(), synced)) == PLANTED


def test_a_schedule_that_keeps_a_neighbours_value_in_a_register_is_blamed():
    report = watched(lambda: tvm.compile(mirror("local"), CUDA), device="sim")
    assert (report.verdict, report.culprit.kind) == ("drift", "uninitialised memory")
    assert report.culprit.pass_name.startswith("Schedule.")


def test_an_original_that_races_blames_no_pass():
    def in_one_row(store):
        return tir.BufferStore(store.buffer, store.value, [0, store.indices[1]])

    racing = faults.in_kernel("main", "BufferStore", in_one_row, which=lambda count: count - 1)
    report = simulated(racing(mirror()))
    assert (*blame(report), report.reason_code) == ("inconclusive", None, "undefined original")
    assert "a race on element" in report.reason


def pipelined():
    """A matmul with virtual threads, whose tiles are copied asynchronously, two stages ahead."""
    schedule = tvm.s_tir.Schedule(te.create_prim_func(kernels.product(8, 16, 16)))
    block, rows, columns, inner = schedule.get_loops("c")
    registers = schedule.cache_write("c", 0, "local")
    (virtual, columns), (tiles, inner) = (
        schedule.split(each, [None, 4]) for each in (columns, inner)
    )
    schedule.reorder(virtual, rows, columns)
    thread = schedule.fuse(rows, columns)
    for loop, axis in ((block, "blockIdx.x"), (virtual, "vthread.x"), (thread, "threadIdx.x")):
        schedule.bind(loop, axis)
    schedule.reverse_compute_at(registers, thread)
    for operand in (0, 1):
        copy = schedule.cache_read("c", operand, "shared")
        schedule.compute_at(copy, tiles)
        cells = schedule.fuse(*schedule.get_loops(copy)[-2:])
        schedule.bind(schedule.split(cells, [None, 32])[1], "threadIdx.x")
    schedule.decompose_reduction("c", tiles)
    for key, value in {"stage": [0, 0, 2], "order": [0, 1, 2], "async_stages": [0]}.items():
        schedule.annotate(tiles, f"software_pipeline_{key}", value)
    return schedule.mod


def test_a_software_pipeline_is_clean_until_it_waits_for_too_few_copies():
    def waits_less(node):
        is_count = node.attr_key == "async_wait_inflight_count"
        return (
            tir.AttrStmt(node.node, node.attr_key, node.value + 1, node.body) if is_count else None
        )

    options = {"config": {"tirx.use_async_copy": True}, "device": "sim"}
    report = watched(tvm.compile, pipelined(), CUDA, **options)
    assert blame(report) == CLEAN
    assert {"s_tir.InjectVirtualThread", "s_tir.InjectPTXAsyncCopy"} <= statuses(report).keys()
    fault = faults.in_kernel("main", "AttrStmt", waits_less)
    report = with_fault("tirx.StorageRewrite", fault, pipelined(), CUDA, **options)
    assert blame(report) == PLANTED
    assert "read before that is waited for" in report.culprit.reason


def test_a_kernel_with_an_unknown_intrinsic_hides_no_fault_in_another():
    def with_call(store):
        value = tir.call_extern("float32", "vendor_function", store.value)
        return tir.BufferStore(store.buffer, value, store.indices)

    unknown = faults.in_kernel("sum", "BufferStore", with_call, "Unknown")
    with faults.planted_after("ApplyDefaultSchedule", unknown):
        report = watched(compile_for, in_two_kernels(), METAL)
    assert (*blame(report), report.reason_code) == ("inconclusive", None, "no device")
    assert "kernel sum needs a GPU" in report.reason
    assert statuses(report)["StaticPlanBlockMemory"] == "exact"
    with (
        faults.planted_after("ApplyDefaultSchedule", unknown),
        faults.planted_after("s_tir.InferFragment", dropped_barrier("softmax")),
    ):
        assert blame(watched(compile_for, in_two_kernels(), METAL)) == PLANTED


@pytest.mark.parametrize(
    ("device", "advice"), [("sim", "60 million stores"), (None, 'ask with device="sim"')]
)
def test_a_kernel_that_is_too_large_is_skipped_with_the_remedy(device, advice):
    data = te.placeholder((256,), name="data")
    k = te.reduce_axis((0, 300_000), "k")
    total = te.compute((256,), lambda i: te.sum(data[(i + k) % 256], k), name="total")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([data, total]))
    schedule.bind(schedule.get_loops("total")[0], "threadIdx.x")
    report = watched(tvm.compile, schedule.mod, METAL, device=device, mode="bisect")
    assert blame(report) == ("inconclusive", None)
    assert advice in report.reason


def test_the_small_kernels_of_a_large_program_are_still_simulated(monkeypatch):
    monkeypatch.setattr(simulator_budget, "_WHOLE_PROGRAM", 1_000_000)
    monkeypatch.setattr(simulator_budget, "_PART_OF_A_PROGRAM", 100_000)

    def body(emit, x, y):
        return emit(op.exp(x)), emit(op.nn.softmax(y))

    module = networks.function({"x": (8192, 128), "y": (2, 128)}, body)
    with faults.planted_after("s_tir.InferFragment", dropped_barrier("softmax")):
        report = watched(compile_for, module, METAL, effort="quick")
    assert (*blame(report), report.culprit.suspects) == (*PLANTED, ())
    assert report.coverage.kernels_simulated == ("softmax",) != report.coverage.kernels_run
