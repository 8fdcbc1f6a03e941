"""Graphs built by hand, which need no TVM, and ways to read a diff of them."""

from collections import Counter
from xml.etree import ElementTree

import numpy as np

from relaywatch.data.graph import Graph, Node
from relaywatch.data.signature import Type
from relaywatch.data.tensors import Tensor
from relaywatch.explain.diff.compare import compare_flows
from relaywatch.explain.diff.facts import changes_in
from relaywatch.explain.diff.flow import flow_of
from relaywatch.results import StepDiff

AWKWARD_NAMES = (
    "<script>alert(1)</script>",
    "</template></pre><img src=x>",
    "a\"b'c",
    "{a|b}",
    "[bold]x[/bold]",
    "模型 слой é",
    "a\\N\\G\\",
    "&lt; &nope; &",
    "]",
    "--> ]]>",
)


class Sketch:
    def __init__(self, prefix="t"):
        self.nodes, self.prefix = [], prefix

    def add(self, kind, op, dims, inputs=(), name=None, dtype="float32", **fields):
        name = name or f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(Node(kind, name, op, Type("tensor", dtype, dims), inputs, **fields))
        return len(self.nodes) - 1

    def input(self, dims=(2, 4), name=None):
        return self.add("parameter", "parameter", dims, name=name)

    def constant(self, value, dims=(2, 4)):
        return self.add("constant", "constant", dims, value=Tensor.of(np.array(value, "float32")))

    def op(self, op, *inputs, dims=None, name=None, group=None, call=None, **attrs):
        dims = dims or self.nodes[inputs[0]].type.dims
        return self.add("operator", op, dims, inputs, name, attrs=attrs, group=group, call=call)

    def transpose(self, source, axes):
        dims = tuple(self.nodes[source].type.dims[axis] for axis in axes)
        return self.op("transpose", source, dims=dims, axes=axes)

    def graph(self):
        return Graph(tuple(self.nodes), (len(self.nodes) - 1,))


def chain(*ops):
    sketch = Sketch()
    last = sketch.input()
    for op in ops:
        last = sketch.op(op, last)
    return sketch.graph()


def residual_network(blocks, *, nhwc=False, fused=False, prefix="t"):
    """Four nodes a block, and five in NHWC. Every block is alike, down to its weight."""
    sketch = Sketch(prefix)
    x = sketch.input((1, 4, 8, 8))
    x = sketch.transpose(x, (0, 2, 3, 1)) if nhwc else x
    layouts = ("NHWC", "OHWI") if nhwc else ("NCHW", "OIHW")
    for block in range(blocks):
        group = {"group": "fused_conv2d_relu_add", "call": block} if fused else {}
        weight = sketch.constant(1, (4, 4, 3, 3))
        weight = sketch.transpose(weight, (0, 2, 3, 1)) if nhwc else weight
        y = sketch.op(
            "conv2d", x, weight, data_layout=layouts[0], kernel_layout=layouts[1], **group
        )
        x = sketch.op("add", sketch.op("relu", y, **group), x, **group)
    if nhwc:
        sketch.transpose(x, (0, 3, 1, 2))
    return sketch.graph()


def diff_of(before, after, pass_name="Pass"):
    old, new = (flow_of({"main": graph}, {}) for graph in (before, after))
    graph = compare_flows(old, new)
    return StepDiff(1, pass_name, changes_in(graph, old, new), graph)


def marked(diff):
    """Every node that was not kept, as in "+relu", "-add" or "~conv2d", in order."""
    marks = {"added": "+", "changed": "~"}
    removed = [f"-{node.op}" for node in diff.graph.before if node.state == "removed"]
    return removed + [marks[n.state] + n.op for n in diff.graph.after if n.state != "kept"]


def layouts(diff):
    return {(c.op, c.before, c.after): len(c.tensors) for c in diff.changes.layouts}


def transforms(diff):
    return Counter((t.action, t.source, t.target) for t in diff.changes.transforms)


def fusions(diff):
    return {fusion.operators: fusion.calls for fusion in diff.changes.fusions}


def svg_texts(path):
    root = ElementTree.parse(path).getroot()
    return [(e.text or "").replace("\xa0", " ") for e in root.iterfind(".//{*}text")]
