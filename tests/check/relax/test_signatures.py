"""Passes that change what a function takes or gives."""

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import compile_llvm, function
from support.watching import blame, statuses, watched
from tvm import relax, tirx
from tvm.ir.transform import Sequential, module_pass
from tvm.relax import op, transform

FIRST, SECOND = np.random.default_rng(0).standard_normal((2, 20, 20)).astype("float32")


def model():
    def body(emit, x, first, second):
        return op.matmul(emit(op.tanh(op.matmul(x, op.permute_dims(first))), "hidden"), second)

    shapes = {"x": (tirx.Var("n", "int64"), 20), "first": (20, 20), "second": (20, 20)}
    return function(shapes, body, attrs={"num_input": 1})


CHANGES = {
    "bound": [transform.BindParams("main", {"first": FIRST, "second": SECOND})],
    "partly bound": [transform.BindParams("main", {"second": SECOND})],
    "lifted": [transform.LiftTransformParams()],
    "bundled": [transform.BundleModelParams()],
    "lifted and bundled": [transform.LiftTransformParams(), transform.BundleModelParams()],
    "bound and lifted": [
        transform.BindParams("main", {"second": SECOND}),
        transform.LiftTransformParams(),
    ],
    "sized": [transform.BindSymbolicVars({"n": 6})],
    "narrowed": [
        transform.BindSymbolicVars({"n": 6}),
        transform.ToMixedPrecision(fp16_input_names=["first"]),
    ],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_signature_is_followed_and_a_later_bug_is_still_found(change):
    fault = faults.in_kernel("tanh", "BufferStore", faults.store_scaled(1.5))
    report = watched(Sequential([*CHANGES[change], transform.LegalizeOps(), fault]), model())
    assert [finding.pass_name for finding in report.findings] == [faults.PLANTED]
    assert "skipped" not in statuses(report).values()
    assert not {"parameters reordered", "parameters renamed"} & set(report.warning_codes)


@pytest.mark.parametrize("shared", [False, True, ["main"], ["other"]])
def test_a_shared_weight_transform_serves_only_the_functions_that_it_was_lifted_from(shared):
    module = model()
    module["other"] = model()["main"].with_attr("global_symbol", "other")
    fault = faults.in_kernel("tanh", "BufferStore", faults.store_scaled(1.5))
    passes = [transform.LiftTransformParams(shared), transform.LegalizeOps(), fault]
    report = watched(Sequential(passes), module)
    assert [finding.pass_name for finding in report.findings] == [faults.PLANTED]
    assert "skipped" not in statuses(report).values()


def test_the_original_and_the_reference_get_the_value_that_a_pass_binds():
    seen = []

    def reference(x, first, second):
        seen.extend([first, second])
        return np.tanh(x @ first.T) @ second

    inputs = {"first": np.zeros((20, 20))}
    report = watched(CHANGES["bound"][0], model(), inputs=inputs, reference=reference)
    assert report.verdict == "clean"
    assert np.array_equal(seen, [FIRST, SECOND])
    assert "A pass binds first" in report.warnings[0]


def test_a_function_that_a_pass_adds_is_no_obstacle():
    module = function({"x": (2, 4)}, lambda emit, x: op.sum(op.multiply(x, x)))
    assert statuses(watched(transform.Gradient("main"), module)) == {"Gradient": "exact"}


def test_symbolic_shapes_and_tuple_outputs_go_through_a_whole_compile():
    rows, columns = tirx.Var("rows", "int64"), tirx.Var("columns", "int64")
    shapes = {"x": (rows, columns), "y": (columns * 2,)}
    module = function(shapes, lambda emit, x, y: (op.flatten(op.exp(x)), op.sum(y), op.shape_of(x)))
    report = watched(compile_llvm, module)
    inputs = np.load(report.folder / "inputs/module0-entry0-call1.npz")
    assert (report.verdict, set(statuses(report).values())) == ("clean", {"exact"})
    assert 1 < inputs["x"].shape[0] != inputs["x"].shape[1] == inputs["y"].size / 2


def test_a_signature_that_cannot_be_followed_is_inconclusive_and_later_steps_are_compared():
    other = function({"z": (3, 3)}, lambda emit, z: op.tanh(z))
    passes = [module_pass(lambda m, _: other, 0, "Replace"), transform.LegalizeOps()]
    report = watched(Sequential(passes), model())
    assert (report.verdict, statuses(report)) == (
        "inconclusive",
        {"Replace": "skipped", "LegalizeOps": "exact"},
    )
    fault = faults.in_kernel("tanh", "BufferStore", faults.store_scaled(2))
    assert blame(watched(Sequential([*passes, fault]), model())) == ("drift", faults.PLANTED)


def test_weights_that_an_importer_attached_are_used():
    module = model()
    module["main"] = module["main"].with_attr(
        "params", [tvm.runtime.tensor(w) for w in (FIRST, SECOND)]
    )
    report = watched(transform.ToNonDataflow(), module)
    assert np.array_equal(
        np.load(report.folder / "inputs/module0-entry0-call1.npz")["second"], SECOND
    )


def test_a_partition_for_an_external_compiler_is_checked_by_its_body():
    pattern = relax.dpl.is_op("relax.tanh")(relax.dpl.wildcard())
    partition = transform.FuseOpsByPattern([("vendor.tanh", pattern)], annotate_codegen=True)
    assert set(statuses(watched(partition, model())).values()) == {"exact"}


def difference(first, second, *, flipped=False, shapes=((4,), (4,)), then=lambda value: value):
    """`main(first, second)`, which returns `first - second`, or the reverse if `flipped`."""

    def body(emit, *given):
        a, b = given[::-1] if flipped else given
        return then(emit(op.subtract(a, b), "difference"))

    return function(dict(zip((first, second), shapes, strict=True)), body)


def replaced(module, replacement, *later):
    return watched(Sequential([module_pass(lambda m, _: replacement, 0, "Edit"), *later]), module)


def twice_negated(value):
    return op.negative(op.negative(value))


@pytest.mark.parametrize("shapes", [((4,), (4,)), ((2, 4), (4,))])
@pytest.mark.parametrize("then", [lambda value: value, twice_negated])
def test_a_pass_that_reorders_parameters_gets_a_warning_with_both_orders(shapes, then):
    reordered = difference("y", "x", flipped=True, shapes=shapes[::-1], then=then)
    report = replaced(difference("x", "y", shapes=shapes), reordered, transform.LegalizeOps())
    assert (report.verdict, report.warning_codes) == ("clean", ("parameters reordered",))
    assert "Edit reorders the parameters of main from (x, y) to (y, x)" in report.warnings[0]


def signs_as(dtype):
    return function({"x": (4,)}, lambda emit, x: (op.abs(x), op.astype(op.sign(x), dtype)))


@pytest.mark.parametrize(
    ("old", "new"),
    [("int32", "int64"), ("int32", "int8"), ("float32", "int32"), ("float16", "float32")],
)
def test_a_pass_that_changes_the_type_of_an_output_gets_one_warning(old, new):
    report = replaced(signs_as(old), signs_as(new), transform.LegalizeOps())
    assert (report.verdict, report.warning_codes) == ("clean", ("result type changed",))
    assert f"After Edit, output 1 of main is {new} instead of {old}." in report.warnings[0]


def test_an_output_that_becomes_a_narrower_float_gets_no_warning():
    report = replaced(signs_as("float32"), signs_as("float16"))
    assert (report.verdict, report.warnings) == ("clean", ())


@pytest.mark.parametrize("shapes", [((4,), (4,)), ((2, 4), (4,))])
@pytest.mark.parametrize("then", [lambda value: value, twice_negated])
def test_a_pass_that_swaps_only_the_names_of_parameters_changes_nothing(shapes, then):
    renamed = difference("y", "x", shapes=shapes, then=then)
    report = replaced(difference("x", "y", shapes=shapes), renamed, transform.LegalizeOps())
    assert (report.verdict, report.warnings) == ("clean", ())


@pytest.mark.parametrize("flipped", [False, True])
def test_a_bug_in_a_pass_that_also_reorders_or_renames_is_found(flipped):
    report = replaced(difference("x", "y"), difference("y", "x", flipped=flipped, then=op.tanh))
    assert blame(report) == ("drift", "Edit")


def test_no_pass_is_blamed_if_a_reordering_cannot_be_told_from_a_swap_of_names():
    rewritten = function({"y": (4,), "x": (4,)}, lambda emit, y, x: op.add(y, op.negative(x)))
    report = replaced(difference("x", "y"), rewritten)
    assert (report.verdict, report.reason_code) == ("inconclusive", "signature changed")
