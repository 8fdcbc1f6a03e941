"""Stray reads, functions beside `main`, stock builds and limits, on Relay."""

import numpy as np
import tvm
from support.watching import blame, watched
from tvm import relay, te

from relaywatch.data.execution import POISON_BYTES, Call, Variation
from relaywatch.data.tensors import Tensor
from relaywatch.execute.jobs import RunProgram
from relaywatch.execute.pool import Pool
from relaywatch.ir.modules import ModuleView
from relaywatch.record.snapshotter import Snapshotter

TARGET = "llvm -mtriple=x86_64-linux-gnu"


def unary(operator, shape=(4,)):
    x = relay.var("x", shape=shape)
    return relay.Function([x], operator(x))


def test_a_pass_that_breaks_a_function_beside_main_is_blamed():
    module = tvm.IRModule({"main": unary(relay.tanh), "decode": unary(relay.exp)})
    broken = tvm.IRModule({"main": module["main"], "decode": unary(relay.sin)})
    report = watched(tvm.transform.module_pass(lambda *_: broken, opt_level=0, name="Edit"), module)
    assert (*blame(report), report.culprit.function) == ("drift", "Edit", "decode")
    assert watched(relay.build, module, TARGET).verdict == "clean"


def test_an_index_out_of_range_in_the_inputs_is_undefined():
    x, at = relay.var("x", shape=(3, 4)), relay.var("at", shape=(1, 2), dtype="int32")
    module = tvm.IRModule.from_expr(relay.Function([x, at], relay.exp(relay.gather_nd(x, at))))
    report = watched(relay.build, module, TARGET, inputs={"at": np.array([[1, 3]])})
    assert (report.verdict, report.reason_code) == ("inconclusive", "undefined original")
    assert (
        watched(relay.build, module, TARGET, inputs={"at": np.array([[1, 2]])}).verdict == "clean"
    )


def test_a_te_schedule_that_reads_past_its_producer_is_undefined():
    a = te.placeholder((4,), name="a")
    doubled = te.compute((4,), lambda i: a[i] * 2, name="doubled")
    out = te.compute((4,), lambda i: doubled[i] + a[i + 1], name="out")
    report = watched(tvm.build, te.create_schedule(out.op), [a, out], TARGET)
    assert (report.verdict, report.reason_code) == ("inconclusive", "undefined original")


def test_a_model_that_cannot_fit_is_refused():
    module = tvm.IRModule({"main": unary(relay.exp, (1 << 20, 1 << 20))})
    report = watched(relay.transform.ToANormalForm(), module)
    assert (report.verdict, report.reason_code) == ("inconclusive", "too large")


def test_a_graph_and_a_kernel_can_be_built_by_tvm_itself_to_confirm_a_crash():
    a = te.placeholder((4,), name="a")
    kernel = te.create_prim_func([a, te.compute((4,), lambda i: -a[i])])
    x, pool = Tensor.of(np.arange(4, dtype="float32")), Pool(1)
    results = []
    for function, arguments in ((unary(relay.negative), (x,)), (kernel, (x, x))):
        snapshot = Snapshotter().snapshot(ModuleView.of(tvm.IRModule({"main": function})))
        calls = (Call(arguments, POISON_BYTES[0]),)
        (call,) = pool.ask(RunProgram(snapshot, "main", calls, Variation(stock=True))).calls
        results.append((call.outputs or call.arguments)[-1].array.tolist())
    pool.close()
    assert results == [[0, -1, -2, -3]] * 2
