"""Passes that change what a function takes."""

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
