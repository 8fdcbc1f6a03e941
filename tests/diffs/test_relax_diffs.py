"""The exact diff of real Relax passes."""

import json

import numpy as np
import pytest
import tvm
from diff_kit import fusions, layouts, marked, transforms
from support.relax_networks import Weights, function
from support.watching import watched
from tvm import relax
from tvm.relax import op, transform

from relaywatch import open_run

TO_NHWC = {"relax.nn.conv2d": ["NHWC", "OHWI"]}


def network(prefix="layer", image="image"):
    weights = Weights()

    def body(emit, x):
        for layer in range(3):
            x = emit(op.nn.conv2d(x, weights.kernel(8, 8, 3, 3), padding=1))
            x = emit(op.nn.relu(x), f"{prefix}{layer}")
        return op.sum(emit(op.reshape(x, (1, 8, 30))), axis=2)

    return function({image: (1, 8, 5, 6)}, body)


def becomes(module, name="Rewrite"):
    return tvm.transform.module_pass(lambda _, __: module, opt_level=0, name=name)


def report_on(module, *passes, **options):
    return watched(tvm.transform.Sequential(passes), module, **options)


@pytest.fixture(scope="module")
def lowering(tmp_path_factory):
    passes = [transform.ConvertLayout(TO_NHWC)]
    names = (
        "LegalizeOps AnnotateTIROpPattern FoldConstant FuseOps FuseTIR ToNonDataflow "
        "RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor "
        "KillAfterLastUse LowerRuntimeBuiltin VMShapeLower"
    )
    passes += [getattr(transform, name)() for name in names.split()]
    return report_on(network(), *passes, out=tmp_path_factory.mktemp("run"))


def test_converting_to_nhwc(lowering):
    diff = lowering.diff("ConvertLayout")
    assert diff.changes.summary == "3 conv2d NCHW → NHWC, 5 transposes added"
    assert layouts(diff) == {("conv2d", "NCHW", "NHWC"): 3, ("relu", "NCHW", "NHWC"): 3}
    assert diff.changes.layouts[1].tensors == ("layer0", "layer1", "layer2")
    assert transforms(diff) == {
        ("inserted", "NCHW", "NHWC"): 1,
        ("inserted", "OIHW", "OHWI"): 3,
        ("inserted", "NHWC", "NCHW"): 1,
    }
    layer = ["+permute_dims", "~conv2d", "~relu"]
    assert marked(diff) == ["+permute_dims", *layer * 3, "+permute_dims"]


def test_matched_tensors_are_compared_across_layouts(lowering):
    assert lowering.steps[1].status == "rounding"
    errors = [n.error for n in lowering.diff(1).graph.after if n.computes and n.state != "added"]
    assert len(errors) == 8
    assert all(0 < error < 1e-5 for error in errors)


def test_converting_to_a_blocked_layout():
    blocked = transform.ConvertLayout({"relax.nn.conv2d": ["NCHW4c", "OIHW4o"]})
    diff = report_on(network(), blocked).diff("ConvertLayout")
    assert diff.changes.summary == "3 conv2d NCHW → NCHW4c, 5 layout transforms added"
    assert transforms(diff) == {
        ("inserted", "NCHW", "NCHW4c"): 1,
        ("inserted", "OIHW", "OIHW4o"): 3,
        ("inserted", "NCHW4c", "NCHW"): 1,
    }


def test_kernels_are_matched_with_their_operators_and_keep_their_layouts(lowering):
    diff = lowering.diff("LegalizeOps")
    assert diff.changes.summary == "13 operators lowered to kernels"
    assert [node.layout for node in diff.graph.after if node.op == "conv2d"] == ["NHWC"] * 3


def test_transposes_of_weights_are_folded_in_a_call_tir_graph(lowering):
    diff = lowering.diff("FoldConstant")
    assert diff.changes.summary == "3 transposes folded into weights"
    assert transforms(diff) == {("folded", "OIHW", "OHWI"): 3}


def test_fusion_groups_operators_and_then_merges_each_group(lowering):
    grouped, merged = lowering.diff("FuseOps"), lowering.diff("FuseTIRInner")
    expected = {("conv2d", "relu"): 3, ("transpose", "reshape"): 1}
    assert fusions(grouped) == fusions(merged) == expected
    assert grouped.changes.summary == "8 operators fused into 4 kernels (10 → 6 kernels in all)"
    assert merged.changes.summary == "8 operators merged into 4 kernels"
    assert (merged.changes.added, merged.changes.removed, merged.changes.kept) == (0, 0, 2)


@pytest.mark.parametrize(
    "name",
    [
        "CallTIRRewrite",
        "LowerAllocTensor",
        "KillAfterLastUse",
        "LowerRuntimeBuiltin",
        "VMShapeLower",
    ],
)
def test_explicit_memory_leaves_the_dataflow_as_it_was(lowering, name):
    diff = lowering.diff(name)
    assert marked(diff) == []
    calls = [node for node in diff.graph.after if node.computes]
    assert [diff.graph.after[call.inputs[0]] for call in calls[1:]] == calls[:-1]
    assert diff.changes.kept == 6
    assert diff.texts[0].added > 0


def test_memory_planning_shows_which_tensors_share_memory(lowering):
    diff = lowering.diff("StaticPlanBlockMemory")
    calls = [node for node in diff.graph.after if node.computes]
    reuses = [(f"memory: reuses that of {call.name}",) for call in calls[:3]]
    assert [call.notes for call in calls[:5]] == [(), (), *reuses]


def test_an_in_place_kernel_still_feeds_its_readers_once_memory_is_explicit():
    module = function({"x": (2, 4)}, lambda emit, x: op.exp(op.add(emit(op.tanh(x)), x)))
    names = "DataflowUseInplaceCalls LegalizeOps ToNonDataflow RemovePurityChecking CallTIRRewrite"
    diff = report_on(module, *(getattr(transform, n)() for n in names.split())).diff(
        "CallTIRRewrite"
    )
    assert [node.op for node in diff.graph.after[1:4]] == ["tir_tanh", "add_inplace", "tir_exp"]
    assert marked(diff) == []


def test_the_facts_and_the_diffs_are_saved(lowering):
    steps = json.loads((lowering.folder / "report.json").read_text())["steps"]
    assert steps[0]["changes"] is None
    assert steps[1]["changes"]["layouts"][1] == {
        "op": "relu",
        "before": "NCHW",
        "after": "NHWC",
        "tensors": ["layer0", "layer1", "layer2"],
    }
    saved = open_run(lowering.folder)
    assert (saved.steps, dict(saved.diffs)) == (lowering.steps, lowering.diffs)


def test_a_pure_renaming_is_no_change():
    diff = report_on(network(), becomes(network("block", "pixels"))).diff("Rewrite")
    assert (marked(diff), diff.texts) == ([], ())
    assert diff.changes.summary == "only names or annotations changed"


def test_the_first_wrong_tensor_is_marked_measured_and_mapped():
    def build(scale):
        def body(emit, x):
            scaled = emit(op.multiply(emit(op.tanh(x), "same"), relax.const(scale)), "same")
            return op.sum(emit(op.exp(scaled), "same"), axis=1)

        return function({"x": (2, 4)}, body)

    scale = np.ones((2, 4), "float32")
    diff = report_on(build(scale), becomes(build(scale + np.eye(2, 4, 3, dtype="float32")))).diff()
    tanh, multiply, exp, _ = (node for node in diff.graph.after if node.computes)
    assert [node.op for node in diff.graph.after if node.is_first_wrong] == ["multiply"]
    assert tanh.error == 0 < min(multiply.error, exp.error)
    assert diff.changes.summary == "1 constant changed"
    assert diff.maps[0].plane == ((0, 0, 0, 100), (0, 0, 0, 0))
    assert diff.maps[1].axes == ((100, 0),)


def test_a_model_that_disagrees_with_its_reference_gets_a_map():
    module = function({"x": (2, 4)}, lambda emit, x: op.abs(x))
    report = report_on(module, transform.LegalizeOps(), reference=lambda x: abs(x) + np.eye(2, 4))
    assert report.diff("input").maps[0].plane == ((100, 0, 0, 0), (0, 100, 0, 0))


def test_each_entry_function_keeps_its_own_groups():
    module = tvm.IRModule()
    for name in ("encode", "decode"):
        module.update(function({"x": (2, 4)}, lambda emit, x: op.abs(emit(op.negative(x))), name))
    passes = transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps()
    diff = report_on(module, *passes).diff("FuseOps")
    assert diff.changes.summary == "4 operators fused into 2 kernels"
    assert len({node.call for node in diff.graph.after if node.computes}) == 2


def test_a_loop_level_step_gets_a_diff_of_its_kernel():
    module = transform.LegalizeOps()(function({"x": (2, 4)}, lambda emit, x: op.sum(x, axis=1)))
    diff = report_on(module, tvm.s_tir.transform.LowerInitBlock()).diff(1)
    (text,) = diff.texts
    assert (diff.graph, diff.changes.level, text.name) == (None, "loop", "sum")
    changed = [line[0] + line[1:].strip() for line in text.lines if line[0] in "+-"]
    assert changed == ["-with T.init():", "+if v_k1 == T.int64(0):"]
    assert diff.changes.summary == "kernel sum rewritten: 1 line added, 1 removed"
