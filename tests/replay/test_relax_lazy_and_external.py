"""Weights that are fetched through callbacks, and functions that a back end compiles."""

import pytest
import tvm
import tvm.relax.op.vm  # LazyTransformParams uses it, and does not import it
from replay_kit import PLANTED
from support import relax_faults as faults
from support.relax_networks import Weights, function
from support.watching import blame, statuses, watched
from tvm import relax, te
from tvm.ir.transform import Sequential
from tvm.relax import op, transform
from tvm.relax.dpl import is_op, wildcard

from relaywatch.ir.compat.registry import register_function, remove_function


def weighted(name="main"):
    def body(emit, x, w, b):
        return op.add(emit(op.matmul(x, emit(op.permute_dims(w)))), emit(op.exp(b)))

    return function({"x": (2, 4), "w": (4, 4), "b": (4,)}, body, name, {"num_input": 1})


def weight_transform():
    def body(emit, w, b):
        return emit(op.permute_dims(w)), emit(op.exp(b))

    return function({"w": (4, 4), "b": (4,)}, body, "transform_params", {"num_input": 0})


@tvm.transform.module_pass(opt_level=0, name=faults.PLANTED)
def exp_to_sin(module, _):
    @relax.expr_functor.mutator
    class Swap(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return op.sin(*call.args) if call.op == tvm.ir.Op.get("relax.exp") else call

    return tvm.IRModule({name: Swap(module).visit_expr(f) for name, f in module.functions.items()})


LIFT_LAZILY = [
    transform.LiftTransformParams,
    transform.ToNonDataflow,
    transform.LazyTransformParams,
]
LAZY = {
    "get": (weighted, [transform.LazyGetInput]),
    "get and set": (
        weight_transform,
        [transform.ToNonDataflow, transform.LazyGetInput, transform.LazySetOutput],
    ),
    "lifted": (weighted, LIFT_LAZILY),
}


@pytest.mark.parametrize("name", LAZY)
def test_lazy_weights_are_followed_and_a_later_fault_is_blamed(name):
    module, passes = LAZY[name]
    report = watched(Sequential([*(make() for make in passes), exp_to_sin]), module())
    assert blame(report) == PLANTED
    assert list(statuses(report).values()).count("exact") >= len(passes)
    assert "skipped" not in statuses(report).values()


def test_a_lazy_module_is_clean_through_its_build():
    lazy = Sequential([make() for make in LIFT_LAZILY])
    report = watched(lambda: tvm.compile(lazy(weighted()), "llvm"))
    assert (report.verdict, set(statuses(report).values())) == ("clean", {"exact"})


C_SOURCE = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
static void relu(tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
  auto from = static_cast<float*>(x.data_ptr()), to = static_cast<float*>(y.data_ptr());
  for (int i = 0; i < 8; i++) to[i] = from[i] > %s ? from[i] : 0;
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(%s, relu);
"""


def as_c(name, floor):
    create = tvm.get_global_func("runtime.CSourceModuleCreate")
    return create(C_SOURCE % (floor, name), "cc", [name], [])


def as_llvm(name, floor):
    x = te.placeholder((2, 4))
    y = te.compute(x.shape, lambda i, j: te.if_then_else(x[i, j] > floor, x[i, j], 0.0))
    return tvm.tirx.build(te.create_prim_func([x, y]).with_attr("global_symbol", name), "llvm")


def offloaded(generate, floor):
    def codegen(functions, *_):
        return [generate(str(each.attrs["global_symbol"]), floor) for each in functions]

    module = function({"x": (2, 4)}, lambda emit, x: op.nn.relu(Weights().dense(emit, x, 4)))
    patterns = [("toy.relu", is_op("relax.nn.relu")(wildcard()))]
    passes = [transform.FuseOpsByPattern(patterns, annotate_codegen=True), transform.RunCodegen()]
    register_function("relax.ext.toy", codegen)
    try:
        return watched(lambda: tvm.compile(Sequential(passes)(module), "llvm"))
    finally:
        remove_function("relax.ext.toy")


@pytest.mark.parametrize("generate", [pytest.param(as_c, marks=pytest.mark.slow), as_llvm])
def test_a_wrong_back_end_is_blamed_on_run_codegen(generate):
    report = offloaded(generate, 0.5)
    assert (*blame(report), len(report.findings)) == ("drift", "RunCodegen", 1)
    assert statuses(report)["FuseOpsByPattern"] == "exact"


def test_a_right_back_end_is_clean_with_no_step_skipped():
    report = offloaded(as_llvm, 0.0)
    assert (report.verdict, set(statuses(report).values())) == ("clean", {"exact"})
