"""The search for inputs, on Relay's graphs and on the kernels of its builds."""

import pytest
import tvm
from support.relay_networks import HOST, convolution, module_of
from support.watching import blame, watched
from tvm import relay, tir

X = relay.var("x", shape=(4, 32))
AT = relay.var("at", shape=(6,), dtype="int32")
ZERO, ONE = relay.const(0.0), relay.const(1.0)


@pytest.mark.parametrize(
    ("right", "wrong", "condition"),
    [
        (relay.clip(X, 0, 6), relay.nn.relu(X), "only where x is above 6"),
        (relay.greater_equal(X, ZERO), relay.greater(X, ZERO), "only where x is exactly 0"),
        (relay.where(relay.isnan(X), ONE, X), relay.copy(X), "only where x is NaN"),
        (
            relay.take(X, AT, 0, mode="wrap"),
            relay.take(X, relay.maximum(AT, relay.const(0)), 0, mode="wrap"),
            "only where at is below 0",
        ),
    ],
)
def test_a_finding_says_what_it_needs(right, wrong, condition):
    typed = relay.transform.InferType()
    before, after = typed(module_of(right)), typed(module_of(wrong))
    rewrite = tvm.transform.module_pass(lambda module, _: after, 0, "Rewrite")
    report = watched(rewrite, before, effort="standard")
    assert blame(report) == ("drift", "Rewrite")
    assert report.culprit.condition == condition


def test_a_clamp_that_a_tir_pass_loses_is_found_in_a_build():
    @tir.transform.prim_func_pass(opt_level=0, name="Planted")
    def plant(function, _module, _context):
        def first_operand(node):
            return node.a if node.dtype == "float32" else None

        body = tir.stmt_functor.ir_transform(function.body, None, first_operand, ["tir.Min"])
        return function.with_body(body)

    module, config = module_of(relay.clip(X, 0, 6)), {"tir.add_lower_pass": [(1, plant)]}
    report = watched(relay.build, module, HOST, config=config, effort="standard")
    assert (*blame(report), report.culprit.condition) == (
        "drift",
        "Planted",
        "only where x is above 6",
    )


def test_a_right_build_is_clean_after_a_thorough_search():
    report = watched(relay.build, convolution(), HOST, effort="thorough")
    assert blame(report) == ("clean", None)
    assert report.coverage.functions[0].searched > 20
