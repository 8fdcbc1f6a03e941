"""Rounding may tip a near tie. An exact tie in the inputs has one right outcome."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function
from support.watching import blame, watched
from tvm import relax, te
from tvm.relax import op

from relaywatch.ir.tir.nodes import dtype_of, tir


def replaced_by(body):
    new = function({"x": (8,)}, lambda emit, x: body(x))
    return tvm.transform.module_pass(lambda module, _: new, opt_level=0, name="Rewrite")


def test_a_rewrite_that_rounds_exact_halves_the_other_way_is_blamed():
    module = function({"x": (8,)}, lambda emit, x: op.round(x))
    rewrite = replaced_by(lambda x: op.floor(op.add(x, relax.const(0.5))))
    report = watched(rewrite, module, inputs=[np.arange(-4, 4) + 0.5])
    assert blame(report) == ("drift", "Rewrite")


def test_a_rounded_reciprocal_may_tip_an_exact_tie():
    module = function({"x": (8,)}, lambda emit, x: op.floor(op.divide(x, relax.const(41.0))))
    rewrite = replaced_by(lambda x: op.floor(op.multiply(x, relax.const(1 / 41))))
    report = watched(rewrite, module, inputs=[np.arange(1.0, 9) * 41])
    assert (report.verdict, report.steps[1].status) == ("clean", "rounding")


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 0.1), ("float64", 0.5)])
def test_a_packed_kernel_that_takes_equal_for_less_is_blamed(dtype, bound):
    a = te.placeholder((4,), dtype, name="a")
    out = te.compute((4,), lambda i: tir.Select(a[i] < tir.const(bound, dtype), -a[i], a[i]))

    def or_equal(less):
        return less.a <= less.b if dtype_of(less.a) == dtype else None

    module = tvm.IRModule({"main": te.create_prim_func([a, out])})
    with faults.planted_after("tirx.MakePackedAPI", faults.in_kernel("main", "LT", or_equal)):
        report = watched(compile_llvm, module, inputs=[np.array([-1, bound, 2, bound], dtype)])
    assert blame(report) == ("drift", faults.PLANTED)
