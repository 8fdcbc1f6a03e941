"""Generated inputs must test something, and the user must hear when they do not."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import function
from support.watching import watched
from tvm import relax, tirx
from tvm.relax import op, transform

from relaywatch.ir.tir.nodes import tir


def inputs_and_report(module, **options):
    report = watched(transform.ToNonDataflow(), module, **options)
    return np.load(report.folder / "inputs/module0-entry0-call1.npz"), report


@pytest.fixture(params=["operators", "kernels"])
def lowered(request):
    return transform.LegalizeOps() if request.param == "kernels" else lambda module: module


def test_indices_are_in_range_and_varied(lowered):
    shapes = {"table": (7, 50), "ids": ((4, 32), "int32")}
    body = lambda emit, table, ids: op.take(table, op.flatten(op.astype(ids, "int64")), axis=0)  # noqa: E731
    inputs, _ = inputs_and_report(lowered(function(shapes, body)))
    assert set(inputs["ids"].flat) == set(range(7))


def test_variances_and_divisors_are_positive(lowered):
    def body(emit, x, gamma, beta, mean, variance, n, d):
        return op.nn.batch_norm(x, gamma, beta, mean, variance, 1, training=False)[
            0
        ], op.floor_divide(n, d)

    shapes = {"x": (2, 32), **dict.fromkeys(["gamma", "beta", "mean", "variance"], (32,))}
    shapes |= dict.fromkeys("nd", ((64,), "int32"))
    inputs, report = inputs_and_report(lowered(function(shapes, body)))
    assert inputs["variance"].min() > 0.1
    assert inputs["d"].min() > 0 > inputs["n"].min()
    assert inputs["x"].min() < 0
    assert report.warnings == ()


def test_generated_weights_keep_activations_alive_through_thirty_layers(lowered):
    def body(emit, x, *weights):
        for weight in weights:
            x = op.nn.relu(op.matmul(x, weight))
        return x

    module = function({"x": (4, 128), **{f"w{i}": (128, 128) for i in range(30)}}, body)
    inputs, _ = inputs_and_report(lowered(module))
    x = inputs["x"]
    for layer in range(30):
        x = np.maximum(x @ inputs[f"w{layer}"], 0)
    assert 0.02 < x.std() < 50


def test_operators_on_tensors_of_unknown_shape_are_lowered_once_their_inputs_are_known():
    def module(operator):
        x, builder = relax.Var("x", relax.TensorType(ndim=2)), relax.BlockBuilder()
        with builder.function("main", [x]):
            builder.emit_func_output(op.concat([operator(x), x], axis=1))
        return builder.get()

    report = watched(
        tvm.transform.module_pass(lambda m, _: module(op.abs), 0, "Swap"), module(op.negative)
    )
    assert (report.verdict, report.culprit.op) == ("drift", "relax.abs")


def test_the_second_call_is_large_enough_to_enter_a_tiled_loop():
    module = function({"x": (tirx.Var("n", "int64"),)}, lambda emit, x: op.abs(x))

    def wrong_in_later_tiles(store):
        return tir.IfThenElse(store.indices[0] < 16, store, None)

    fault = faults.in_kernel("abs", "BufferStore", wrong_in_later_tiles)
    assert watched(fault, transform.LegalizeOps()(module)).verdict == "drift"


def test_a_declared_upper_bound_on_a_size_is_respected():
    shapes = {"x": (tirx.Var("m", "int64"), tirx.Var("n", "int64"))}
    module = function(shapes, lambda emit, x: op.abs(x), attrs={"tir_var_upper_bound": {"n": 4}})
    assert inputs_and_report(module)[0]["x"].shape == (3, 4)


def test_inputs_outside_an_operators_domain_are_replaced_by_gentler_ones():
    inputs, report = inputs_and_report(function({"x": (64,)}, lambda emit, x: op.asin(x)))
    assert np.abs(inputs["x"]).max() < 1
    assert report.warnings == ()


def test_outputs_that_are_all_nan_are_pointed_out_and_are_no_pass():
    module = function({"x": (8,)}, lambda emit, x: op.sqrt(x))
    _, report = inputs_and_report(module, inputs=[-np.arange(1.0, 9)])
    assert "is all NaN" in report.warnings[0]
    assert report.verdict == "inconclusive"


@pytest.mark.parametrize("inputs", [None, [np.arange(8.0)]])
def test_outputs_that_barely_respond_are_pointed_out(inputs):
    module = function(
        {"x": (8,)}, lambda emit, x: op.add(op.multiply(x, relax.const(1e-7)), relax.const(1.0))
    )
    assert "barely respond" in inputs_and_report(module, inputs=inputs)[1].warnings[0]


def test_outputs_that_differ_between_two_runs_are_pointed_out_and_not_blamed():
    random = np.random.default_rng(0)
    tvm.register_global_func(
        "test.noise", lambda out: out.copyfrom(random.random(8, "float32")) and None, override=True
    )

    def body(emit, x):
        return op.abs(x), relax.call_dps_packed("test.noise", (), x.ty)

    _, report = inputs_and_report(function({"x": (8,)}, body))
    assert report.verdict == "clean"
    assert "8 of 8 elements of output 1 of main differ between two runs" in report.warnings[0]
