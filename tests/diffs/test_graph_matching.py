"""The exact diff of graphs built by hand."""

from dataclasses import replace

import pytest
from diff_kit import Sketch, chain, diff_of, fusions, layouts, marked, residual_network, transforms
from hypothesis import given, settings
from hypothesis import strategies as st

from relaywatch.data.graph import Graph


@st.composite
def graphs(draw):
    """Few kinds of operator and constant, so that many nodes look alike."""
    sketch = Sketch()
    sketch.input(), sketch.input()
    for _ in range(draw(st.integers(1, 16))):
        earlier = st.integers(0, len(sketch.nodes) - 1)
        op = draw(st.sampled_from(["relu", "cast", "add", "subtract", "constant"]))
        if op == "constant":
            sketch.constant(draw(st.integers(0, 1)))
        else:
            sketch.op(op, *[draw(earlier) for _ in range(1 if op in ("relu", "cast") else 2)])
    return sketch.graph()


@settings(max_examples=150, deadline=None, database=None)
@given(graphs(), st.randoms(use_true_random=False))
def test_any_renaming_is_no_change_even_one_that_swaps_names(graph, random):
    names = [node.name for node in graph.nodes]
    random.shuffle(names)
    nodes = tuple(replace(node, name=name) for node, name in zip(graph.nodes, names, strict=True))
    diff = diff_of(graph, Graph(nodes, graph.outputs))
    assert (marked(diff), diff.changes.summary) == ([], "")


@settings(max_examples=100, deadline=None, database=None)
@given(graphs(), graphs())
def test_partners_are_mutual_and_a_difference_is_never_missed(before, after):
    def expression(side, index):
        node = side[index]
        return (
            node.op,
            node.kind == "parameter" and index,
            [expression(side, i) for i in node.inputs],
        )

    diff = diff_of(before, after)
    old, new = diff.graph.before, diff.graph.after
    assert all(new[n.partner].partner == i for i, n in enumerate(old) if n.partner is not None)
    assert marked(diff) or expression(old, -1) == expression(new, -1)
    assert bool(marked(diff)) == bool(diff.changes.summary)


def test_independent_operators_in_another_order_are_no_change():
    def build(order):
        sketch = Sketch()
        x = sketch.input()
        made = {op: sketch.op(op, x) for op in order}
        sketch.op("subtract", made["exp"], made["tanh"])
        return sketch.graph()

    assert marked(diff_of(build(["exp", "tanh"]), build(["tanh", "exp"]))) == []


@pytest.mark.parametrize(
    ("after", "expected", "sentence"),
    [
        (("exp", "relu", "cos", "tanh"), ["+cos"], "1 cos added"),
        (("exp", "tanh"), ["-relu"], "1 relu removed"),
        (("exp", "gelu", "tanh"), ["-relu", "+gelu"], "1 relu removed, 1 gelu added"),
        (
            ("exp", "sin", "relu", "cos", "tanh"),
            ["+sin", "+cos"],
            "1 sin and 1 cos added",
        ),
    ],
)
def test_an_edit_marks_only_the_operators_that_it_touches(after, expected, sentence):
    diff = diff_of(chain("exp", "relu", "tanh"), chain(*after))
    assert (marked(diff), diff.changes.summary) == (expected, sentence)


def test_one_edit_among_many_equal_layers_is_found_at_its_place():
    diff = diff_of(
        chain(*["relu", "exp"] * 50), chain(*["relu", "exp"] * 20, *["exp", "relu"] * 29, "exp")
    )
    assert [node.name for node in diff.graph.before if node.state != "kept"] == ["t41"]
    assert marked(diff) == ["-relu"]


@pytest.mark.parametrize(
    ("edit", "note"),
    [
        ({"swapped": True}, "inputs: reads other tensors"),
        ({"epsilon": 1e-12}, "epsilon: 1e-10 → 1e-12"),
        ({"weight": 2}, "values: differ"),
    ],
)
def test_a_changed_node_says_how_it_changed(edit, note):
    def build(swapped=False, epsilon=1e-10, weight=1):
        sketch = Sketch()
        x, y = sketch.input(), sketch.input()
        difference = sketch.op("subtract", *((y, x) if swapped else (x, y)))
        sketch.op("norm", difference, sketch.constant(weight), epsilon=epsilon)
        return sketch.graph()

    diff = diff_of(build(), build(**edit))
    assert [node.notes for node in diff.graph.after if node.state != "kept"] == [(note,)]


def test_a_symbolic_size_may_be_renamed():
    def build(batch):
        sketch = Sketch()
        sketch.op("relu", sketch.input((batch, 4)))
        return sketch.graph()

    assert marked(diff_of(build("n"), build("m"))) == []
    assert marked(diff_of(build("n"), build(2))) == ["~parameter", "~relu"]


@pytest.mark.parametrize("blocks", [3, 1250])
def test_a_layout_change_is_exact_however_alike_the_layers_are(blocks):
    diff = diff_of(residual_network(blocks), residual_network(blocks, nhwc=True))
    assert layouts(diff) == {(op, "NCHW", "NHWC"): blocks for op in ("conv2d", "relu", "add")}
    assert transforms(diff) == {
        ("inserted", "NCHW", "NHWC"): 1,
        ("inserted", "OIHW", "OHWI"): blocks,
        ("inserted", "NHWC", "NCHW"): 1,
    }
    assert diff.changes.summary == f"{blocks:,} conv2d NCHW → NHWC, {blocks + 2:,} transposes added"


def test_transforms_that_go_away_are_removed_not_folded():
    diff = diff_of(residual_network(2, nhwc=True), chain("relu"))
    assert {transform.action for transform in diff.changes.transforms} == {"removed"}


def test_fusing_and_unfusing_are_counted():
    plain, fused = residual_network(4), residual_network(4, fused=True)
    diff = diff_of(plain, fused)
    assert fusions(diff) == {("conv2d", "relu", "add"): 4}
    assert (diff.changes.kernels_before, diff.changes.kernels_after) == (12, 4)
    assert diff.changes.summary == "12 operators fused into 4 kernels"
    assert diff_of(fused, plain).changes.summary == "12 operators unfused"
    assert marked(diff_of(fused, fused)) == []


def test_both_sides_are_available_in_networkx():
    before, after = diff_of(chain("exp", "relu"), chain("exp")).graph.to_networkx()
    assert [state for _, state in before.nodes(data="state")] == ["kept", "kept", "removed", "kept"]
    assert list(after.edges) == [(0, 1), (1, 2)]
