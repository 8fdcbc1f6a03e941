"""A fault in RelayWatch's lowering or code blames no pass, and a failed build is never clean."""

import numpy as np
import pytest
import tvm
from support.relax_networks import compile_llvm, function, tiny
from support.watching import blame, watched
from tvm import relax, te
from tvm.relax import op, transform
from tvm.script import tirx as T

from relaywatch import RelayWatch
from relaywatch.data.execution import POISON_BYTES, Call, Variation
from relaywatch.data.snapshot import Engine
from relaywatch.data.tensors import Tensor, Uninitialised
from relaywatch.execute.failure import FailureKind
from relaywatch.execute.jobs import RunProgram
from relaywatch.execute.pool import Pool
from relaywatch.ir.modules import ModuleView
from relaywatch.record.snapshotter import Snapshotter

SIZE = 140_000  # too large for the interpreter


def test_a_kernel_with_the_name_that_an_operator_will_get_is_not_confused_with_it():
    x = relax.Var("x", relax.TensorType([4], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        tripled = builder.emit_te(
            lambda a, b: te.compute((4,), lambda i: a[i] * 3), x, x, primfunc_name_hint="add"
        )
        builder.emit_func_output(builder.emit(op.add(tripled, x)))
    report = watched(transform.LegalizeOps(), builder.finalize(), reference=lambda x: 4 * x)
    assert report.verdict == "clean"


def copying(*, divides=False, is_used=False):
    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((SIZE,), "int32"), out: T.Buffer((SIZE,), "int32")):
        quotient = T.alloc_buffer((1,), "int32")
        for i in range(SIZE):
            if divides:
                quotient[0] = 7 // a[i]
            out[i] = a[i] + (quotient[0] if is_used else 0)

    return tvm.IRModule({"main": main})


@pytest.mark.slow
@pytest.mark.parametrize("is_used", [False, True])
def test_a_crash_stands_only_if_the_snapshot_is_not_right_when_tvm_builds_it(is_used):
    """An optimising build drops a division whose result is not used. The minimal one traps."""
    new = copying(divides=True, is_used=is_used)
    edit = tvm.transform.module_pass(lambda module, _: new, opt_level=0, name="Edit")
    report = watched(edit, copying(), inputs=[np.arange(SIZE)])
    if is_used:
        assert blame(report) == ("crash", "Edit")
    else:
        assert (report.verdict, report.steps[1].skip_code) == ("inconclusive", "not confirmed")


@pytest.mark.parametrize(
    ("argument", "kind"),
    [
        (Uninitialised((2, 4), "no such type"), FailureKind.OWN_ERROR),
        (Uninitialised((1 << 50,), "float32"), FailureKind.OUT_OF_MEMORY),
        (Uninitialised((3,), "float32"), FailureKind.RAISED),
    ],
)
def test_only_what_tvm_raises_in_a_worker_counts_against_the_snapshot(argument, kind):
    snapshot, pool = Snapshotter().snapshot(ModuleView.of(tiny())), Pool(1)
    failure = pool.ask(RunProgram(snapshot, "main", (Call((argument,), POISON_BYTES[0]),)))
    pool.close()
    assert failure.kind is kind


def test_a_build_that_raises_outside_any_pass_is_inconclusive():
    watch = RelayWatch()
    with pytest.raises(ValueError), tvm.transform.PassContext(instruments=[watch]):
        tvm.compile(transform.LegalizeOps()(tiny()), "no such target")
    assert (watch.report.verdict, watch.report.reason_code) == ("inconclusive", "compile failed")
    assert "no such target" in watch.report.reason


def test_an_error_in_generating_the_vms_code_is_a_crash_in_codegen():
    module = function({"x": (4,)}, lambda emit, x: op.ewise_fma(x, x, x))  # it has no lowering
    watch = RelayWatch()
    with pytest.raises(tvm.error.InternalError), tvm.transform.PassContext(instruments=[watch]):
        compile_llvm(module)
    assert (*blame(watch.report), watch.report.culprit.kind) == ("crash", "codegen", "build failed")


@pytest.mark.parametrize("is_lowered", [False, True])
def test_tvm_itself_can_build_a_graph_from_either_end_of_the_pipeline(is_lowered):
    module = relax.get_pipeline("default")(tiny()) if is_lowered else tiny()
    snapshot, pool = Snapshotter().snapshot(ModuleView.of(module)), Pool(1)
    x = Tensor.of(np.ones((2, 4), "float32"))
    run = pool.ask(
        RunProgram(snapshot, "main", (Call((x,), POISON_BYTES[0]),), Variation(stock=True))
    )
    pool.close()
    np.testing.assert_allclose(run.calls[0].outputs[0].array, np.tanh(x.array), 1e-6)


@T.prim_func(s_tir=True)
def writes_past_scratch(a: T.Buffer((8,), "float32"), out: T.Buffer((8,), "float32")):
    scratch = T.alloc_buffer((8,), "float32")
    for i in range(8):
        scratch[i + 1] = a[i]
        out[i] = scratch[i]


def test_the_interpreter_classes_a_write_out_of_bounds_as_one():
    snapshot = Snapshotter().snapshot(ModuleView.of(tvm.IRModule({"main": writes_past_scratch})))
    interpreted = snapshot.with_kernels(
        {"main": snapshot.kernels["main"].run_by(Engine.INTERPRETER)}
    )
    values, pool = Tensor.of(np.ones(8, "float32")), Pool(1)
    failure = pool.ask(RunProgram(interpreted, "main", (Call((values, values), POISON_BYTES[0]),)))
    pool.close()
    assert failure.kind is FailureKind.OUT_OF_BOUNDS
