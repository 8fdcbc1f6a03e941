"""Rounding or bug, in each element type."""

import numpy as np
import pytest
import tvm
from support.relax_networks import convnet, function
from support.watching import statuses, watched
from tvm import relax, s_tir, te
from tvm.relax import op


def replaced_by(other):
    return tvm.transform.module_pass(lambda module, _: other, 0, "Rewrite")


def status_of(before, after, **options):
    return statuses(watched(replaced_by(after), before, **options))["Rewrite"]


def dot(dtype, *, reordered=False, terms=64):
    a, b = te.placeholder((8, 64), dtype, "a"), te.placeholder((8, 64), dtype, "b")
    k = te.reduce_axis((0, terms), "k")
    out = te.compute((8,), lambda i: te.sum(a[i, k] * b[i, k], axis=k), name="out")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, out]))
    if reordered:
        schedule.reorder(*reversed(schedule.split(schedule.get_loops("out")[1], [None, 8])))
    return schedule.mod


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_a_reordered_sum_is_rounding_and_a_dropped_term_is_drift(dtype):
    assert status_of(dot(dtype), dot(dtype, reordered=True)) == "rounding"
    # Float8 keeps three bits, so one term in 64 is within its rounding.
    assert status_of(dot(dtype), dot(dtype, terms=32 if "8" in dtype else 63)) == "drift"


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_are_exact_or_wrong(dtype):
    assert status_of(dot(dtype), dot(dtype, reordered=True)) == "exact"
    assert status_of(dot(dtype), dot(dtype, terms=63)) == "drift"


def unary(body, dtype="float32", size=64):
    return function({"x": ((size,), dtype)}, lambda emit, x: body(x))


def test_float64_is_held_to_its_own_precision():
    scaled = unary(lambda x: op.multiply(op.sin(x), relax.const(1 + 1e-10, "float64")), "float64")
    assert status_of(unary(op.sin, "float64"), scaled) == "drift"


def test_a_large_integer_that_is_off_by_one_is_drift():
    big = np.full(64, 2**60)
    off = unary(lambda x: op.add(op.abs(x), relax.const(1, "int64")), "int64")
    assert status_of(unary(op.abs, "int64"), off, inputs=[big]) == "drift"


def test_a_comparison_that_differs_on_exact_ties_is_drift():
    zero, x = relax.const(1.5), np.tile(np.float32([1.5, 1, 2, 3]), 16)
    strict, loose = (unary(lambda x, f=f: f(x, zero)) for f in (op.less, op.less_equal))
    assert status_of(strict, loose, inputs=[x]) == "drift"


def test_quantizing_with_a_reciprocal_flips_only_near_ties():
    def quantize(scaled):
        return op.astype(op.round(scaled), "int32")

    x = (np.arange(4096, dtype="float32") + 0.5) * np.float32(0.3)
    divided = unary(lambda x: quantize(op.divide(x, relax.const(0.3))), size=x.size)
    multiplied = unary(lambda x: quantize(op.multiply(x, relax.const(1 / 0.3))), size=x.size)
    truncated = unary(lambda x: op.astype(op.divide(x, relax.const(0.3)), "int32"), size=x.size)
    assert status_of(divided, multiplied, inputs=[x]) == "rounding"
    assert status_of(divided, truncated, inputs=[x + np.float32(0.05)]) == "drift"


def test_an_attention_mask_does_not_hide_errors_in_the_other_elements():
    mask = relax.const(np.tile(np.float32([0, -1e9]), 32))
    before = unary(lambda x: op.add(x, mask))
    after = unary(lambda x: op.add(op.multiply(x, relax.const(1.01)), mask))
    assert status_of(before, after) == "drift"


def test_losing_an_overflow_is_an_improvement_and_no_drift():
    x = np.full(64, 1e30, "float32")
    overflowing = unary(lambda x: op.divide(op.multiply(x, x), x))
    assert (
        status_of(overflowing, unary(op.abs), inputs=[np.where(np.arange(64) % 2, x, 1)])
        == "rounding"
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_intrinsic_that_lowering_expands_coarsely_is_not_blamed(dtype):
    tiny_values = np.linspace(1e-4, 1e-3, 64).astype(dtype)
    report = watched(tvm.compile, unary(op.tanh, dtype), "llvm", inputs=[tiny_values])
    assert report.verdict == "clean"


def test_fused_multiply_add_in_codegen_is_rounding():
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    report = watched(tvm.compile, dot("float32"), tvm.target.Target({"kind": "llvm", "mcpu": cpu}))
    assert report.verdict == "clean"
    assert statuses(report)["codegen"] in ("exact", "rounding")


def test_a_float16_batch_norm_can_be_run_before_it_is_decomposed():
    report = watched(relax.transform.DecomposeOpsForInference(), convnet(dtype="float16"))
    assert report.verdict == "clean"
    assert set(statuses(report).values()) <= {"exact", "rounding"}
