"""The exact diff of real Relay passes."""

import re

import numpy as np
import pytest
import tvm
from diff_kit import fusions, layouts, marked, transforms
from support.relay_networks import scaling_stores
from support.watching import watched
from tvm import relay
from tvm.relay import transform

from relaywatch.ir.modules import ModuleView
from relaywatch.ir.printing import module_text
from relaywatch.ir.relay.dialect import RelayDialect

TARGET = "llvm -mtriple=x86_64-linux-gnu"


def network(image="image", last=relay.nn.relu):
    random = np.random.default_rng(0)
    x = relay.var(image, shape=(1, 8, 5, 6))
    y = x
    for activation in (relay.nn.relu, last):
        weight = relay.const(random.normal(0, 0.2, (8, 8, 3, 3)).astype("float32"))
        y = activation(relay.nn.conv2d(y, weight, padding=1, channels=8, kernel_size=3))
    return transform.InferType()(tvm.IRModule.from_expr(relay.Function([x], y)))


def report_on(module, *passes):
    return watched(tvm.transform.Sequential(passes), module)


def becomes(module):
    return tvm.transform.module_pass(lambda _, __: module, opt_level=0, name="Rewrite")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return watched(relay.build, network(), TARGET, out=tmp_path_factory.mktemp("run"))


def test_converting_to_nhwc_and_folding_the_weights():
    to_nhwc = transform.ConvertLayout({"nn.conv2d": ["NHWC", "HWIO"]})
    report = report_on(network(), to_nhwc, transform.FoldConstant())
    diff, folded = report.diff("ConvertLayout"), report.diff("FoldConstant")
    assert diff.changes.summary == "2 conv2d NCHW → NHWC, 4 layout transforms added"
    assert layouts(diff) == {("conv2d", "NCHW", "NHWC"): 2, ("relu", "NCHW", "NHWC"): 2}
    layer = ["+layout_transform", "~conv2d", "~relu"]
    assert marked(diff) == ["+layout_transform", *layer * 2, "+layout_transform"]
    assert folded.changes.summary == "2 layout transforms folded into weights"
    assert transforms(folded) == {("folded", "OIHW", "HWIO"): 2}


def test_a_build_blocks_the_convolutions(build):
    diff = build.diff("AlterOpLayout")
    blocked = diff.changes.layouts[0].after
    assert blocked in ("NCHW4c", "NCHW8c")
    assert diff.changes.summary == f"2 conv2d NCHW → {blocked}, 4 layout transforms added"
    assert layouts(diff) == {("conv2d", "NCHW", blocked): 2, ("relu", "NCHW", blocked): 2}


def test_a_build_fuses_and_then_makes_a_kernel_of_each_group(build):
    fused, scheduled = build.diff("FuseOps"), build.diff("schedule")
    assert fused.changes.summary == "6 operators fused into 4 kernels"
    assert (fused.changes.kernels_before, fused.changes.kernels_after) == (6, 4)
    assert fusions(fused) == {("layout_transform",): 2, ("conv2d", "relu"): 2}
    assert scheduled.changes.summary == "6 operators merged into 4 kernels"


def test_the_loop_level_steps_of_a_build_get_text_diffs(build):
    diff = build.diff("tir.VectorizeLoop")
    removed = [line for text in diff.texts for line in text.lines if line.startswith("-")]
    assert diff.changes.level == "loop"
    assert any("T.vectorized" in line for line in removed)
    assert build.warnings == ()


def test_renaming_a_parameter_is_only_a_warning_and_shows_in_no_diff():
    report = report_on(network(), becomes(network("pixels")))
    assert [step.status for step in report.steps] == ["unchanged", "exact"]
    assert report.warning_codes == ("parameters renamed",)
    diff = report_on(network(), becomes(network("pixels", relay.tanh))).diff()
    assert marked(diff) == ["-relu", "+tanh"]
    assert (diff.texts[0].added, diff.texts[0].removed) == (1, 1)


def test_the_first_wrong_tensor_is_marked_and_those_before_it_are_measured():
    diff = report_on(network(), becomes(network(last=relay.tanh))).diff()
    nodes = [(n.op, n.error, n.is_first_wrong) for n in diff.graph.after if n.computes]
    assert nodes[:3] == [("conv2d", 0, False), ("relu", 0, False), ("conv2d", 0, False)]
    assert nodes[3][::2] == ("tanh", True)
    assert diff.maps[0].shape == (1, 8, 5, 6)


def test_a_tensor_has_its_printed_name_inside_and_after_a_fused_function():
    fuse = transform.FuseOps(2)
    wrong = transform.InferType()(fuse(network(last=relay.tanh)))
    report = report_on(transform.InferType()(fuse(network())), becomes(wrong))
    nodes = [node for node in report.diff().graph.after if node.computes]
    text = module_text(wrong)
    convolutions = re.findall(r"(%\d+) = nn\.conv2d", text)
    (call,) = re.findall(r"(%\d+) = %\d+\(%image", text)
    assert [n.name for n in nodes] == [convolutions[0], call, convolutions[1], "result"]
    assert all(node.error is not None for node in nodes)  # so the trace has the same names
    tensor = report.culprit.tensor
    assert (tensor.name, tensor.expression) == ("result", f"tanh({convolutions[1]})")


def test_names_follow_the_printer_through_lets_branches_and_other_functions():
    module = relay.fromtext("""#[version = "0.0.5"]
        def @helper(%x: Tensor[(4), float32]) -> Tensor[(4), float32] { exp(tanh(%x)) }
        def @main(%x: Tensor[(4), float32], %c: bool) {
            let %y = cos(%x);
            %9 = if (%c) { sin(negative(%y)) } else { @helper(%y) };
            abs(%9)
        }""")
    graph = RelayDialect().load(RelayDialect().save(ModuleView.of(module), None))
    assert "%2 = if (%c)" in module_text(graph.module)
    assert [f"{node.name} {node.op}" for node in graph.dataflow("main", {}).nodes] == [
        *("%x1 parameter", "%c parameter", "%y cos", "%1 negative", "%2 sin"),
        *("%0 tanh", "%2 exp", "%2 if", "result abs"),
    ]


def test_an_importers_layer_is_given_beside_the_name():
    def layer(op):
        x, span = relay.var("x", shape=(4,)), tvm.ir.Span(tvm.ir.SourceName("act"), 0, 0, 0, 0)
        inner = relay.Call(relay.op.get(op), [x], span=span)
        return tvm.IRModule.from_expr(relay.Function([x], relay.exp(inner)))

    report = report_on(layer("sin"), becomes(layer("cos")))
    assert (report.culprit.tensor.name, report.culprit.tensor.expression) == (
        "%0",
        "cos(%x) in act",
    )
    assert [node.layer for node in report.diff().graph.after if node.is_first_wrong] == ["act"]


def test_a_wrong_kernel_is_kept_whole_and_its_tensor_has_a_map():
    x = relay.var("x", shape=(2, 4))
    module = tvm.IRModule.from_expr(relay.nn.softmax(relay.exp(x)))
    report = watched(relay.build, module, TARGET, config=scaling_stores("exp"))
    diff, tensor = report.diff(), report.culprit.tensor
    assert [found.name for found in diff.maps] == [tensor.name, "output 0"]
    assert diff.kernel.name == report.culprit.kernel
    assert any("@T.prim_func" in line for line in diff.kernel.lines)
    scheduled = report.diff("schedule").texts[0].lines
    assert any(f"{tensor.name} = call_lowered(@{diff.kernel.name}" in line for line in scheduled)


def test_parameters_that_swap_names_show_in_the_sentence_and_the_text():
    def difference(*names):
        first, second = (relay.var(name, shape=(4,)) for name in names)
        return tvm.IRModule.from_expr(relay.Function([first, second], first - second))

    diff = report_on(difference("x", "y"), becomes(difference("y", "x"))).diff()
    assert diff.changes.summary == "same dataflow; parameters renamed: %x → %y, %y → %x"
    assert "+  subtract(%y, %x)" in diff.texts[0].lines
