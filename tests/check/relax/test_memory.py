"""Unwritten outputs, stray writes, and memory that the original leaves undefined."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function, tiny, two_heads
from support.watching import blame, watched
from tvm import relax, te
from tvm.ir.transform import Sequential
from tvm.relax import op, transform
from tvm.script import tirx as T

from relaywatch.ir.tir.nodes import kind_of, tir


def planted(module, kernel, kind, change):
    return watched(
        Sequential([transform.LegalizeOps(), faults.in_kernel(kernel, kind, change)]), module
    )


def test_an_unwritten_element_is_caught_even_where_zero_would_be_right():
    module = function({"x": (8,)}, lambda emit, x: op.multiply(x, relax.const(0.0)))
    report = planted(module, "multiply", "For", faults.extent_changed(-1))
    assert blame(report) == ("drift", faults.PLANTED)
    assert "never written" in report.culprit.reason


def test_a_write_past_the_end_is_caught_though_every_result_is_right():
    module = function({"x": (8,)}, lambda emit, x: op.abs(x))
    report = planted(module, "abs", "For", faults.extent_changed(1))
    assert blame(report) == ("drift", faults.PLANTED)
    assert "out of bounds" in report.culprit.reason


def test_a_kernel_that_overwrites_its_input_is_caught():
    def also_clear_input(store):
        source = store.value.args[0]
        buffer = source.source if kind_of(source) == "TensorLoad" else source.buffer
        return tir.SeqStmt([store, tir.BufferStore(buffer, tir.const(0, "float32"), store.indices)])

    assert blame(planted(tiny(), "tanh", "BufferStore", also_clear_input)) == (
        "drift",
        faults.PLANTED,
    )


def test_a_maximum_that_starts_from_uninitialised_scratch_is_caught_though_nan_would_hide_it():
    def drop_start(store):
        is_start = kind_of(store.value) == "FloatImm" and store.value.value < -1e30
        return tir.Evaluate(0) if is_start else None

    a = te.placeholder((4, 8), name="a")
    k = te.reduce_axis((0, 8))
    peak = te.compute((4,), lambda i: te.max(a[i, k], axis=k))
    module = tvm.IRModule(
        {"main": te.create_prim_func([a, te.compute((4,), lambda i: peak[i] + 1)])}
    )
    report = watched(faults.in_kernel("main", "BufferStore", drop_start), module)
    assert blame(report) == ("drift", faults.PLANTED)


@pytest.mark.parametrize("scope", ["global", "local"])
def test_a_whole_tensor_that_an_inner_loop_allocates_is_no_hang(scope):
    a = te.placeholder((1024, 1024), name="a")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="b")
    schedule = tvm.s_tir.Schedule(
        te.create_prim_func([a, te.compute(a.shape, lambda i, j: b[i, j] + 1, name="c")])
    )
    schedule.compute_at("b", schedule.split(schedule.get_loops("c")[1], [None, 2])[0])
    schedule.set_scope("b", 0, scope)
    placing = tvm.s_tir.transform.PlanAndUpdateBufferAllocationLocation()
    assert blame(watched(placing, schedule.mod, effort="quick")) == ("clean", None)


def test_large_scratch_that_is_expected_to_outlast_an_iteration_is_caught():
    @T.prim_func(s_tir=True)
    def outside(a: T.Buffer((1 << 19,), "float32"), out: T.Buffer((1 << 19,), "float32")):
        scratch = T.alloc_buffer((1 << 19,), "float32")
        for i, j in T.grid(512, 1024):
            if i == 0:
                scratch[j] = a[j]
            out[i * 1024 + j] = scratch[j]

    @T.prim_func(s_tir=True)
    def inside(a: T.Buffer((1 << 19,), "float32"), out: T.Buffer((1 << 19,), "float32")):
        for i, j in T.grid(512, 1024):
            scratch = T.alloc_buffer((1 << 19,), "float32")
            if i == 0:
                scratch[j] = a[j]
            out[i * 1024 + j] = scratch[j]

    before, after = (tvm.IRModule({"main": each}) for each in (outside, inside))
    sunk = tvm.transform.module_pass(lambda module, _: after, 0, "SinkAllocation")
    assert blame(watched(sunk, before, effort="quick")) == ("drift", "SinkAllocation")


@T.prim_func(s_tir=True)
def partly_written(a: T.Buffer((8,), "float32"), out: T.Buffer((8,), "float32")):
    for i in range(6):
        out[i] = a[i] + T.float32(1)


@T.prim_func(s_tir=True)
def reads_only_scratch(a: T.Buffer((8,), "float32"), out: T.Buffer((8,), "float32")):
    scratch = T.alloc_buffer((8,), "float32")
    for i in range(8):
        out[i] = a[i] + scratch[i]


@T.prim_func(s_tir=True)
def accumulates(a: T.Buffer((8,), "float32"), scale: T.float32, total: T.Buffer((8,), "float32")):
    for i in range(8):
        total[i] = total[i] + a[i] * scale


def test_what_the_original_leaves_undefined_is_masked_and_reported():
    module = tvm.IRModule({"main": partly_written})
    report = watched(faults.in_kernel("main", "For", faults.extent_changed(1)), module)
    assert report.verdict == "clean"
    assert "2 of 8 elements of out of main depend on uninitialised memory" in report.warnings[0]
    assert (
        watched(faults.in_kernel("main", "For", faults.extent_changed(-1)), module).verdict
        == "drift"
    )


def test_an_original_with_nothing_defined_is_inconclusive():
    report = watched(tvm.compile, reads_only_scratch, "llvm")
    assert report.verdict == "inconclusive"
    assert "undefined" in report.reason


def test_a_kernel_that_updates_an_argument_gets_a_value_for_it_and_for_its_scalar():
    report = watched(tvm.compile, accumulates, "llvm", reference=lambda a, s, total: total + a * s)
    assert (report.verdict, report.warnings) == ("clean", ())
    assert report.steps[0].status in ("exact", "rounding")


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_kernel_that_calls_another_is_checked_with_it(is_wrong):
    module = tvm.script.from_source(
        """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def helper(x: T.float32, data: T.handle("float32"), i: T.int32):
        out = T.decl_buffer((4,), "float32", data=data)
        out[i] = x * T.float32(2) + T.float32(1)

    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")):
        for i in range(4):
            Module.helper(a[i], out.data, i)
"""
    )
    fault = faults.in_kernel("helper" if is_wrong else "none", "Add", faults.term_dropped)
    x = np.arange(4, dtype="float32")
    report = watched(lambda: tvm.compile(fault(module), "llvm"), inputs=[x], reference=x * 2 + 1)
    assert blame(report) == (("drift", faults.PLANTED) if is_wrong else ("clean", None))


def test_a_stray_read_that_gives_other_values_in_the_real_build_is_one_bug():
    fault = faults.in_kernel("conv2d", "For", faults.extent_changed(-1), which=lambda count: 2)
    with faults.planted_after("tirx.NarrowDataType", fault):
        report = watched(compile_llvm, two_heads())
    assert [finding.pass_name for finding in report.findings] == [faults.PLANTED]
