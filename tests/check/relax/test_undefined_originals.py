"""An original that reads out of bounds, or does not repeat itself, blames no pass."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function
from support.watching import blame, watched
from tvm import relax, te, tirx
from tvm.ir.transform import Sequential
from tvm.relax import op, transform
from tvm.script import tirx as T


def kernel(body, size=8):
    """`body` takes the input, a scratch copy of it, and an index."""
    a = te.placeholder((size,), name="a")
    copy = te.compute((size,), lambda i: a[i] * 2, name="copy")
    out = te.compute((size,), lambda i: body(a, copy, i) + copy[i], name="out")
    return tvm.IRModule({"main": te.create_prim_func([a, out])})


@pytest.mark.parametrize(
    ("body", "size", "words"),
    [
        (lambda a, copy, i: copy[i + 1], 8, "element 8 of copy[8]"),
        (lambda a, copy, i: te.min(copy[i - 1], a[i]), 8, "element -1 of copy[8]"),
        (lambda a, copy, i: a[i + 1], tirx.Var("n", "int64"), "element 3 of a[n]"),
        (lambda a, copy, i: copy[i + 1], 20_000, "element 20000 of copy[20000]"),
    ],
)
def test_a_result_that_depends_on_a_read_out_of_bounds_is_inconclusive(body, size, words):
    fault = faults.in_kernel("main", "BufferStore", faults.store_scaled(2))
    report = watched(fault, kernel(body, size))
    assert (report.verdict, report.reason_code) == ("inconclusive", "undefined original")
    assert f"kernel main reads out of bounds: {words}" in report.reason


@pytest.mark.slow
def test_a_read_so_far_out_of_bounds_that_it_kills_the_process_is_named_too():
    module = function({"x": (4, 4), "at": ((2,), "int64")}, lambda emit, x, at: op.take(x, at, 0))
    report = watched(transform.LegalizeOps(), module, inputs={"at": np.array([1, 1 << 40])})
    assert (report.verdict, report.reason_code) == ("inconclusive", "undefined original")


@T.prim_func(s_tir=True)
def copies_too_much(a: T.Buffer((6,), "float32"), out: T.Buffer((6,), "float32")):
    padded = T.alloc_buffer((8,), "float32")
    for i in range(8):
        padded[i] = a[i]
    for i in range(6):
        out[i] = padded[i] + T.float32(1)


def test_a_read_out_of_bounds_that_no_result_depends_on_hides_no_bug():
    module = tvm.IRModule({"main": copies_too_much})
    assert watched(compile_llvm, module).verdict == "clean"
    fault = faults.in_kernel("main", "Add", faults.term_dropped)
    assert blame(watched(fault, module)) == ("drift", faults.PLANTED)


def test_generated_indices_that_turn_out_to_be_invalid_are_replaced():
    table, at = te.placeholder((1, 4), name="table"), te.placeholder((6,), "int32", name="at")
    moved = te.compute((6,), lambda i: at[i] * 3, name="moved")  # which hides the range of `at`
    out = te.compute((6, 4), lambda i, j: table[moved[i], j] + 1, name="out")
    module = tvm.IRModule({"main": te.create_prim_func([table, at, out])})

    @tvm.transform.module_pass(opt_level=0, name="Inline")
    def inline(module, _):
        schedule = tvm.s_tir.Schedule(module)
        schedule.compute_inline("moved")
        return schedule.mod

    assert watched(inline, module).verdict == "clean"


@T.prim_func(s_tir=True)
def partly_written(a: T.Buffer((8,), "float32"), out: T.Buffer((8,), "float32")):
    for i in range(6):
        out[i] = a[i]


def test_what_the_reference_defines_and_the_original_does_not_is_a_fault(capsys):
    report = watched(compile_llvm, partly_written, reference=lambda a: a)
    assert (*blame(report), report.culprit.kind) == ("drift", "input", "uninitialised memory")
    assert report.steps[0].outputs[0].wrong_elements == 2
    assert "agrees" not in capsys.readouterr().err

    def without_padding(a):
        return np.ma.masked_array(a, np.arange(8) >= 6)

    assert watched(compile_llvm, partly_written, reference=without_padding).verdict == "clean"


@pytest.mark.parametrize("size", [1, 64])
def test_no_pass_is_blamed_for_random_results_even_where_they_repeat_by_chance(size):
    tosses = iter(np.random.default_rng(3).integers(0, 2, (1000, size)).astype("float32"))
    name = f"test.toss{size}"
    tvm.register_global_func(name, lambda x, out: out.copyfrom(next(tosses)), override=True)
    module = function(
        {"x": (size,)}, lambda emit, x: op.abs(relax.call_dps_packed(name, [x], x.ty))
    )
    passes = [transform.LegalizeOps(), transform.ToNonDataflow(), transform.RemovePurityChecking()]
    report = watched(Sequential([*passes, transform.CallTIRRewrite()]), module)
    assert report.findings == ()
