"""The search finds the values and sizes that show a fault, and says what they are."""

import numpy as np
import pytest
import tvm
from support.rare_faults import KINDS
from support.rare_programs import Program
from support.relax_networks import Weights, function
from support.watching import blame, watched
from tvm import relax, te, tirx
from tvm.relax import op, transform

from relaywatch import open_run

BLAMED, CLEAN = ("drift", "Rewrite"), ("clean", None)
X = {"x": (4, 32)}


def rewritten(right, wrong, effort="standard", **options):
    rewrite = tvm.transform.module_pass(lambda module, _: wrong, 0, "Rewrite")
    return watched(rewrite, right, effort=effort, **options)


def of_forms(parameters, right, wrong, **options):
    return rewritten(function(parameters, right), function(parameters, wrong), **options)


def drawn(kind, before="nothing", after="nothing", **options):
    program = Program(kind, np.random.default_rng(0), before, after)
    return rewritten(program.module(), program.module(is_wrong=True), **options)


def relu6_lost(**options):
    return of_forms(X, lambda _, x: op.clip(x, 0, 6), lambda _, x: op.nn.relu(x), **options)


def const(value, dtype="float32"):
    return relax.const(value, dtype)


@pytest.mark.parametrize(
    ("kind", "condition"),
    [
        ("lower clamp off by one", "only where x is below -999"),
        ("linear branch of softplus wrong", "only where x is above 20"),
        ("maximum starts at zero", "only where x is negative everywhere"),
        ("sign of zero is one", "only where x is exactly 0"),
        ("guard against nan dropped", "only where x is NaN"),
        ("tie goes to the last", "only where x has equal values"),
        ("least norm dropped", "only where a row of x is zero"),
        ("padding value not masked", "only where x is exactly 50256"),
        ("whole tiles read the first", "only when n ≥ 257"),
        ("last tile dropped when full", "only when n is a multiple of 64"),
        ("special case of one size wrong", "only when n = 512"),
        ("last row of the upper bound wrong", "only when n = 1000"),
    ],
)
def test_a_finding_says_what_it_needs(kind, condition):
    report = drawn(kind)
    assert (*blame(report), report.culprit.condition) == (*BLAMED, condition)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fault_is_found_between_other_layers(kind):
    program = Program(kind, np.random.default_rng(1))
    assert blame(rewritten(program.module(), program.module(is_wrong=True))) == BLAMED


@pytest.mark.parametrize("kind", ["maximum starts at zero", "comparison made strict"])
def test_the_input_is_solved_for_where_a_linear_layer_lies_between(kind):
    report = drawn(kind, before="matmul")
    assert blame(report) == BLAMED
    assert report.culprit.condition.startswith("only where x is such that lv")


def test_near_ties_that_the_search_made_are_no_fault_of_a_fused_multiply_add():
    module = Program("halves rounded up", np.random.default_rng(60), "dense", "nothing").module()
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    report = watched(tvm.compile, module, tvm.target.Target(target), effort="standard")
    assert blame(report) == CLEAN


def test_a_clamp_is_reached_behind_layers_that_shrink_the_input():
    def network(last):
        def body(emit, x):
            x = emit(op.nn.relu(Weights().dense(emit, x, 16)))
            return last(emit(x * const(0.01)))

        return body

    report = of_forms(X, network(lambda x: op.clip(x, 0, 6)), network(op.nn.relu))
    assert blame(report) == BLAMED


def test_the_witness_is_saved_and_the_summary_gives_its_condition(capsys):
    report = relu6_lost(out="run")
    assert "only where x is above 6" in capsys.readouterr().err
    assert open_run("run").culprit.condition == report.culprit.condition
    assert np.load("run/inputs/module0-entry0-witness.npz")["x"].max() > 6


def test_the_same_seed_gives_the_same_witness():
    relu6_lost(out="first"), relu6_lost(out="second")
    first, second = (np.load(f"{r}/inputs/module0-entry0-witness.npz") for r in ("first", "second"))
    assert np.array_equal(first["x"], second["x"])


def test_quick_does_not_search_and_only_thorough_goes_beyond_the_given_inputs():
    inputs = {"x": np.ones(X["x"], "float32")}
    quick = relu6_lost(effort="quick")
    assert (quick.verdict, quick.coverage.functions[0].searched) == ("clean", 0)
    assert blame(relu6_lost(inputs=inputs)) == CLEAN
    assert blame(relu6_lost(inputs=inputs, effort="thorough")) == BLAMED


def test_nan_is_left_to_thorough_where_the_program_does_not_test_for_it():
    def chosen(test):
        return lambda _, x: op.where(test(x), const(1.0), const(2.0))

    forms = chosen(lambda x: x > const(0.0)), chosen(lambda x: op.logical_not(x <= const(0.0)))
    assert blame(of_forms(X, *forms)) == CLEAN
    assert of_forms(X, *forms, effort="thorough").culprit.condition == "only where x is NaN"


def test_a_zero_divisor_is_tried_where_the_original_guards_against_it():
    def kernel(guard):
        a = te.placeholder((4,), "int32", "a")
        out = te.compute((4,), lambda i: tirx.if_then_else(a[i] != 0, 100 // a[i], guard))
        return tvm.IRModule({"main": te.create_prim_func([a, out])})

    assert rewritten(kernel(0), kernel(1)).culprit.condition == "only where a is exactly 0"


class TestLoweringsThatOverflow:
    def test_the_condition_says_where_float32_starts_to(self):
        module = function(X, lambda _, x: op.log_add_exp(x, const(0.0)))
        report = watched(transform.LegalizeOps(), module, effort="standard")
        assert report.culprit.condition == "only where x is above 88.7"
        assert report.coverage.functions[0].operators_wrong == ("log_add_exp",)

    @pytest.mark.parametrize(
        ("mask", "expected"), [(None, CLEAN), ("TopLeft", ("drift", "LegalizeOps"))]
    )
    def test_causal_attention_counts_the_masked_scores_in_its_maximum(self, mask, expected):
        parameters = dict.fromkeys("qkv", (1, 4, 2, 8))
        module = function(parameters, lambda _, *qkv: op.nn.attention(*qkv, causal_mask=mask))
        assert blame(watched(transform.LegalizeOps(), module, effort="standard")) == expected


class TestOnlyValidInputs:
    def test_a_cast_out_of_range_blames_nothing(self):
        def saturating(_, x):
            return op.astype(op.clip(x, -128, 127), "int8")

        assert blame(of_forms(X, lambda _, x: op.astype(x, "int8"), saturating)) == CLEAN
        assert blame(of_forms(X, saturating, lambda _, x: op.astype(x, "int8"))) == BLAMED

    @pytest.mark.parametrize(("dtype", "expected"), [("int32", CLEAN), ("uint32", BLAMED)])
    def test_signed_overflow_blames_nothing_and_unsigned_wraps(self, dtype, expected):
        def halved(_, x):
            return op.floor_divide(x * const(2, dtype), const(2, dtype))

        report = of_forms({"x": ((8,), dtype)}, halved, lambda _, x: x + const(0, dtype))
        assert blame(report) == expected

    def test_an_index_out_of_bounds_blames_nothing(self):
        def taking(mode):
            return lambda _, x, at: op.take(x, at, 0, mode)

        parameters = {**X, "at": ((6,), "int64")}
        assert blame(of_forms(parameters, taking("fast"), taking("clip"))) == CLEAN
        assert blame(of_forms(parameters, taking("wrap"), taking("clip"))) == BLAMED

    def test_results_of_undefined_arithmetic_on_given_inputs_are_masked_with_a_warning(self):
        forms = (
            lambda _, x: op.astype(x, "int8"),
            lambda _, x: op.astype(op.clip(x, -9, 9), "int8"),
        )
        report = of_forms({"x": (4,)}, *forms, inputs=[np.float32([1, 2, 3, 1000])])
        assert blame(report) == CLEAN
        assert "25% of the results of main are undefined" in report.warnings[0]

    def test_sizes_keep_to_the_declared_bound_and_to_what_the_shapes_require(self):
        n = tirx.Var("n", "int64")
        module = function(
            {"x": (n, 3)},
            lambda _, x: op.tanh(op.reshape(x, (n // 4, 12))),
            attrs={"tir_var_upper_bound": {"n": 40}},
        )
        report = watched(transform.LegalizeOps(), module, effort="standard")
        tried = report.coverage.sizes["n"]
        assert (report.verdict, max(tried)) == ("clean", 40)
        assert all(size % 4 == 0 for size in tried)


class TestLossySteps:
    def test_float16_overflows_only_beyond_the_range_that_is_given(self):
        module = function(X, lambda emit, x: Weights().dense(emit, x, 8))
        report = watched(transform.ToMixedPrecision(), module, effort="standard")
        assert (report.verdict, report.steps[-1].status) == ("clean", "lossy")
        limit = report.steps[-1].reason.partition("up to about ±")[2].split(", and")[0]
        assert 1e3 < float(limit.replace(",", "")) < 1e5

    def test_an_approximation_is_not_blamed_far_from_zero(self):
        module = function(X, lambda _, x: op.exp(x))
        assert blame(watched(transform.FastMathTransform(), module, effort="thorough")) == CLEAN

    def test_a_narrowing_step_is_still_blamed_for_a_lost_clamp(self):
        def in_half(_, x):
            return op.astype(op.nn.relu(op.astype(x, "float16")), "float32")

        assert blame(of_forms(X, lambda _, x: op.clip(x, 0, 6), in_half)) == BLAMED


class TestTheReference:
    module = function(X, lambda _, x: op.nn.relu(x))

    def against(self, reference, **options):
        return watched(transform.LegalizeOps(), self.module, reference=reference, **options)

    def test_it_is_asked_about_searched_inputs_too(self):
        report = self.against(lambda x: np.clip(x, 0, 6), effort="standard")
        assert blame(report) == ("drift", "input")
        assert report.culprit.condition.startswith("only where x is above 6")

    def test_one_that_returns_a_stored_answer_raises_no_alarm(self):
        x = np.linspace(-1, 1, 128, dtype="float32").reshape(X["x"])
        assert blame(self.against(lambda _: x.clip(0), inputs=[x], effort="thorough")) == CLEAN

    def test_it_may_break_a_tie_in_its_own_way(self):
        report = watched(
            transform.LegalizeOps(),
            function(X, lambda _, x: op.argmax(x, 1)),
            reference=lambda x: 31 - x[:, ::-1].argmax(1),
            effort="standard",
        )
        assert blame(report) == CLEAN


def test_coverage_names_a_clamp_that_no_input_reaches(capsys):
    module = function(X, lambda emit, x: op.clip(emit(op.sigmoid(x)), 0.5, 6))
    report = watched(transform.LegalizeOps(), module, effort="standard")
    (outcome,) = report.coverage.functions[0].never_held
    assert "> 6 in " in outcome and f"never true   {outcome}" in capsys.readouterr().err
