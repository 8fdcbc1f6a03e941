"""`relay.build`, the Relay VM's compiler, and single passes."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import tvm
from support.relay_networks import HOST, convolution, module_of, scaling_stores, weight
from support.watching import blame, run_script, statuses, watched
from tvm import relay, te, tir
from tvm.relay import testing
from tvm.relay.testing.temp_op_attr import TempOpAttr

from relaywatch import DriftError, RelayWatch


def assert_all_checked(report):
    assert report.verdict == "clean"
    assert set(statuses(report).values()) <= {"exact", "rounding"}
    assert not {"parameters reordered", "parameters renamed"} & set(report.warning_codes)


def test_every_level_of_a_build_is_executed():
    report = watched(relay.build, convolution(), HOST)
    assert_all_checked(report)
    levels = {"AlterOpLayout", "FuseOps", "schedule", "tir.StorageFlatten", "tir.VectorizeLoop"}
    assert levels | {"tir.MakePackedAPI", "tir.LowerIntrin", "codegen"} <= set(statuses(report))


def test_a_resnet_at_batch_2_ends_clean():
    module, params = testing.resnet.get_workload(2, num_layers=8, image_shape=(3, 28, 28))
    assert_all_checked(watched(lambda: relay.build(module, HOST, params=params)))


def test_a_cross_compile_is_checked_on_the_host_and_says_that_codegen_was_not():
    target = "llvm -mtriple=riscv64-unknown-linux-gnu"
    report = watched(relay.build, convolution(), target, config=scaling_stores("conv2d"))
    assert blame(report) == ("drift", "Planted")
    assert "conv2d" in report.culprit.kernel
    assert (report.steps[-1].pass_name, report.steps[-1].status) == ("codegen", "skipped")
    assert "cannot run on this" in report.steps[-1].reason


def test_the_artefact_is_the_same_with_and_without_a_watch():
    def build():
        built = relay.build(convolution(), HOST)
        artefacts.append((built.get_graph_json(), sorted(built.lib.get_source().splitlines())))

    artefacts = []
    with tvm.transform.PassContext(opt_level=3):
        build()
    watched(build, mode="bisect")
    assert artefacts[0][0] == artefacts[1][0]
    assert len(artefacts[0][1]) == len(artefacts[1][1])  # kernels come in the order of addresses


def test_params_are_bound_in_the_original_too_and_inputs_may_name_them():
    x, w = relay.var("x", shape=(2, 32)), relay.var("w", shape=(16, 32))
    values = {"w": weight(16, 32).data.numpy()}
    module = module_of(relay.nn.dense(x, w))
    report = watched(
        lambda: relay.build(module, HOST, params=values),
        inputs={"x": np.ones((2, 32)), **values},
        reference=lambda x, w: x @ w.T,
    )
    assert_all_checked(report)
    assert report.steps[1].pass_name == "BindParams"


def test_a_quantized_network_is_checked_through_its_legalization():
    x = relay.var("x", shape=(2, 4, 5, 5))
    scale, zero = relay.const(0.05), relay.const(3)
    kernel = relay.const(np.random.default_rng(0).integers(-20, 20, (4, 4, 3, 3), "int8"))
    y = relay.qnn.op.quantize(x, scale, zero, out_dtype="int8")
    y = relay.qnn.op.conv2d(y, kernel, zero, relay.const(0), scale, scale, (3, 3), 4)
    y = relay.qnn.op.requantize(y, relay.const(0.0025), relay.const(0), scale, zero, axis=1)
    y = relay.qnn.op.add(y, y, scale, zero, scale, zero, relay.const(0.1), zero)
    assert_all_checked(
        watched(relay.build, module_of(relay.qnn.op.dequantize(y, scale, zero)), HOST)
    )


def test_a_wrong_schedule_is_blamed_on_schedule():
    def halving_schedule(attrs, outputs, target):
        schedule = te.create_schedule([output.op for output in outputs])
        schedule[outputs[0]].set_store_predicate(outputs[0].op.axis[0].var < 1)
        return schedule

    @tvm.target.override_native_generic_func("halving_strategy")
    def strategy(attrs, inputs, out_type, target):
        chosen = relay.op.OpStrategy()
        chosen.add_implementation(lambda a, i, t: [tvm.topi.tanh(i[0])], halving_schedule)
        return chosen

    with TempOpAttr("tanh", "FTVMStrategy", strategy):
        report = watched(relay.build, module_of(relay.tanh(relay.var("x", shape=(2, 4)))), HOST)
    assert blame(report) == ("drift", "schedule")
    assert report.steps[report.culprit.step].outputs[0].where == "only batch index 1"
    assert "tanh" in report.culprit.kernel


def test_a_loop_level_pass_that_raises_is_blamed_with_its_kernel():
    def refuse(function, _module, _context):
        raise ValueError("no loops today")

    config = {"tir.add_lower_pass": [(1, tir.transform.prim_func_pass(refuse, 0, "Refusing"))]}
    watch, module = RelayWatch(), module_of(relay.tanh(relay.var("x", shape=(2, 4))))
    with (
        pytest.raises(ValueError, match="no loops today"),
        tvm.transform.PassContext(config=config, instruments=[watch]),
    ):
        relay.build(module, HOST)
    assert blame(watch.report) == ("crash", "Refusing")
    assert "tanh" in watch.report.culprit.kernel


def doubling():
    def run(function, _module, _context):
        return relay.Function(function.params, function.body * relay.const(2.0))

    return relay.transform.function_pass(run, 0, "Doubling")


def test_a_single_pass_is_blamed_and_not_the_type_inference_inside_it():
    with pytest.raises(DriftError) as caught:
        watched(doubling(), relay.transform.InferType()(convolution()), on_drift="raise")
    assert statuses(caught.value.report) == {"Doubling": "drift"}


def test_a_pass_that_leaves_an_ill_typed_module_is_blamed():
    x = relay.var("x", shape=(2, 4))
    broken = module_of(x + weight(3, 3))
    report = watched(tvm.transform.module_pass(lambda m, _: broken, 0, "Breaking"), module_of(-x))
    assert blame(report) == ("crash", "Breaking")


def test_a_segfault_in_a_pass_gets_its_report():
    done = run_script("""
        import ctypes, tvm
        from support.relay_networks import convolution
        from support.watching import watched

        fatal = tvm.transform.module_pass(lambda module, _: ctypes.string_at(0), 0, "Fatal")
        watched(fatal, convolution(), out="run")
    """)
    assert done.returncode == -signal.SIGSEGV
    assert json.loads(Path("run/report.json").read_text())["culprit"]["pass"] == "Fatal"


@pytest.mark.parametrize("batch", [2, relay.Any()])
def test_the_vm_compiler_is_checked_through_control_flow_and_memory_planning(batch):
    x, flag = relay.var("x", shape=(batch, 4)), relay.var("flag", shape=(), dtype="bool")
    module = module_of(relay.If(flag, relay.tanh(x), relay.reshape(relay.exp(x) + x, (-1, 4))))
    report = watched(relay.vm.compile, module, HOST)
    assert_all_checked(report)
    assert {"ManifestAlloc", "codegen"} <= {name.removesuffix("Impl") for name in statuses(report)}


def test_a_recursive_function_and_an_operator_with_a_dynamic_result_are_run():
    x, count = relay.var("x", shape=(8,)), relay.var("count", shape=(), dtype="int32")
    repeat, module = relay.GlobalVar("repeat"), tvm.IRModule()
    again = repeat(relay.sin(x), count - relay.const(1))
    body = relay.If(relay.equal(count, relay.const(0)), x, again)
    module[repeat] = relay.Function([x, count], body, relay.TensorType((8,)))
    y = relay.var("y", shape=(8,))
    module["main"] = relay.Function(
        [y], relay.argwhere(repeat(y, relay.const(3)) > relay.const(0.0))
    )
    report = watched(
        relay.transform.ToANormalForm(), module, reference=lambda y: np.argwhere(np.sin(y) > 0)
    )
    assert_all_checked(report)


def test_a_graph_thousands_of_operators_deep_is_checked():
    x, bias = relay.var("x", shape=(2, 300)), weight(2, 300)
    for _ in range(1000):
        x = relay.sin(x + bias)
    passes = tvm.transform.Sequential([relay.transform.InferType(), doubling()])
    assert blame(watched(passes, module_of(x))) == ("drift", "Doubling")


@pytest.mark.parametrize("name", ["FastMath", "ToMixedPrecision"])
def test_approximations_that_were_asked_for_are_no_drift(name):
    x = relay.nn.dense(relay.var("x", shape=(4, 16)), weight(16, 16))
    module = module_of(relay.nn.softmax(relay.erf(x) + relay.tanh(x)), relay.exp(x))
    report = watched(getattr(relay.transform, name)(), relay.transform.InferType()(module))
    assert report.verdict == "clean"
    assert statuses(report)[name] in ("rounding", "lossy")


def test_a_te_schedule_built_by_itself_is_checked():
    a = te.placeholder((10,), name="a")
    b = te.compute((10,), lambda i: a[i] + 1, name="b")
    schedule = te.create_schedule(b.op)
    schedule[b].split(b.op.axis[0], 4)
    assert_all_checked(watched(tvm.build, schedule, [a, b], HOST, reference=lambda a: a + 1))


def test_early_relax_is_inconclusive_and_says_why():
    relax = pytest.importorskip("tvm.relax")
    x, builder = relax.Var("x", relax.TensorStructInfo((2,), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.exp(x)))
    report = watched(relax.transform.LegalizeOps(), builder.get())
    assert report.verdict == "inconclusive"
    assert "early Relax" in report.reason
