"""Writes a step's diff as DOT source.

Node names are generated here, so a model's own text appears only in labels, where it is escaped.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import graphviz

from relaywatch.report.picture import labels
from relaywatch.report.picture.folding import AFTER, BEFORE, SideView, fold
from relaywatch.report.picture.labels import PALETTE, span, table
from relaywatch.results import DiffNode, GraphDiff, State, StepDiff
from relaywatch.results.diffs import Aspect, differs_in

# A monospace font has the same widths in every viewer, so text stays inside its boxes.
_FONT = "monospace"
_TITLE_WIDTH = 76
_TEXT_WIDTH = 130
_MOST_TEXT_ROWS = 400
_Edges = dict[tuple[str, str], list[tuple[int, int]]]  # the nodes and ports that an arrow carries


def node_id(side: int, index: int) -> str:
    """Return the DOT name and SVG id of a node. `side` is `BEFORE` or `AFTER`."""
    return f"{'ba'[side]}{index}"


def fold_id(side: int, members: list[int]) -> str:
    """Return the DOT name and SVG id of a box of folded operators."""
    return f"{node_id(side, members[0])}f"


def step_dot(diff: StepDiff, *, full: bool = False) -> str:
    """Return a titled picture of a step. A step that has no graph is drawn as its text diff."""
    title = [span(line, size=13, bold=True) for line in textwrap.wrap(diff.title, _TITLE_WIDTH)]
    if diff.graph is not None:
        title += [span(labels.LEGEND, "muted"), span("")]
        return graph_dot(diff.graph, fold(diff.graph, full=full), table(title))
    rows = list(_text_rows(diff))
    if len(rows) > _MOST_TEXT_ROWS and not full:
        rows[_MOST_TEXT_ROWS:] = [span(f"… {len(rows) - _MOST_TEXT_ROWS} more lines", "muted")]
    dot = _digraph()
    dot.node("text", table([*title, *rows], "left"), shape="plain", style="")
    return str(dot.source)


def _text_rows(diff: StepDiff) -> Iterator[str]:
    for text in diff.texts:
        yield from (span(""), span(text.name, size=12, bold=True))
        for line in text.lines:
            colour = {"+": "added", "-": "removed", "@": "muted"}.get(line[:1], "ink")
            indent = line[:1] + " " * min(len(line[1:]) - len(line[1:].lstrip()) + 4, 60)
            for part in textwrap.wrap(line, _TEXT_WIDTH, subsequent_indent=indent):
                yield span(part, colour)
        if text.omitted:
            yield span(f"@@ {text.omitted:,} more lines were not kept", "muted")


def _digraph() -> Any:
    return graphviz.Digraph(
        "diff",
        graph_attr={"fontname": _FONT, "bgcolor": PALETTE["paper"], "pad": "0.15"},
        node_attr={"fontname": _FONT, "shape": "box", "height": "0.3", "margin": "0.1,0.04"},
        edge_attr={"fontname": _FONT, "color": PALETTE["line"], "arrowsize": "0.6"},
    )


def graph_dot(diff: GraphDiff, views: tuple[SideView, SideView], title: str | None = None) -> str:
    """Return a picture of the graphs before and after, side by side, as `views` folds them."""
    dot = _digraph()
    dot.attr(newrank="true", ranksep="0.16", nodesep="0.25", labelloc="t", label=title or "")
    edges = [_edges(side, view) for side, view in enumerate(views)]
    levels = _levels(diff, edges)
    for side, view in enumerate(views):
        with dot.subgraph(name=f"cluster_{('before', 'after')[side]}") as cluster:
            heading = table([span(("Before", "After")[side], size=14, bold=True)])
            cluster.attr(label=heading, style="rounded", color=PALETTE["line"], margin="34")
            _add_nodes(cluster, side, view)
            cluster.node(f"top{side}", "", shape="point", style="invis", height="0")
            _add_edges(cluster, side, view, edges[side], levels)
    return str(dot.source)


def _add_edges(
    cluster: Any, side: int, view: SideView, edges: _Edges, levels: dict[str, int]
) -> None:
    if ends := [name for pair in edges for name in pair]:
        first = min(ends, key=lambda name: levels.get(name, 0))
        cluster.edge(f"top{side}", first, style="invis", minlen=str(levels.get(first, 0) + 1))
    for (tail, head), tensors in edges.items():
        source, port = tensors[0]
        label = labels.edge_label(view.nodes[source], port)
        if len(tensors) > 1:
            label = table([span(f" {len(tensors)} tensors", "muted", 9)])
        rows = levels.get(head, 1) - levels.get(tail, 0)
        weight = "1" if rows > 1 or not view.nodes[source].computes else "8"
        cluster.edge(tail, head, label, minlen=str(rows), weight=weight)


def _add_nodes(cluster: Any, side: int, view: SideView) -> None:
    groups: dict[int | None, list[int]] = {}
    for index in view.shown:
        groups.setdefault(view.nodes[index].call, []).append(index)
    for index in groups.pop(None, []):
        _add_node(cluster, side, index, view.nodes[index], view.repeats.get(index, 1))
    for call, members in groups.items():
        name = labels.shortened(view.nodes[members[0]].group or "")
        is_regrouped = differs_in(view.nodes[members[-1]], Aspect.FUSED)
        repeats = view.repeats.get(members[-1], 1) if is_regrouped else 1
        # Graphviz routes edges round nodes but through a cluster's label, so a node has the title.
        titles = {members[0]: f"{name}  ×{repeats}" if repeats > 1 else name}
        with cluster.subgraph(name=f"cluster_{side}_{call}") as group:
            group.attr(
                label="",
                style="rounded,filled",
                color=PALETTE["group"],
                fillcolor=PALETTE["group-wash"],
                margin="8",
                **{"class": "fused"},
            )
            for index in members:
                own = 1 if is_regrouped else view.repeats.get(index, 1)
                _add_node(group, side, index, view.nodes[index], own, titles.get(index, ""))
    for members in view.folds:
        name = fold_id(side, members)
        cluster.node(
            name,
            labels.fold_label([view.nodes[member] for member in members]),
            id=name,
            shape="box3d",
            margin="0.14,0.08",
            style="filled",
            color=PALETTE["line"],
            fillcolor=PALETTE["wash"],
            **{"class": "fold"},
        )


def _add_node(
    graph: Any, side: int, index: int, node: DiffNode, repeats: int, frame: str = ""
) -> None:
    tone = (
        "wrong" if node.is_first_wrong else None if node.state is State.KEPT else node.state.value
    )
    style = ["filled", *([] if node.computes else ["rounded"])]
    graph.node(
        node_id(side, index),
        labels.node_label(node, repeats, frame),
        id=node_id(side, index),
        style=",".join([*style, "dashed"] if node.state is State.REMOVED else style),
        color=PALETTE[tone or "line"],
        fillcolor=PALETTE[f"{tone}-wash" if tone else "paper"],
        penwidth="2" if node.state is State.ADDED or node.is_first_wrong else "1",
        peripheries="2" if node.is_first_wrong else "1",
        **{"class": f"{node.state} first-wrong" if node.is_first_wrong else str(node.state)},
    )


def _edges(side: int, view: SideView) -> _Edges:
    names = {index: node_id(side, index) for index in view.shown}
    names.update({member: fold_id(side, members) for members in view.folds for member in members})
    edges: _Edges = {}
    for index in sorted(names):
        node = view.nodes[index]
        for source, port in zip(node.inputs, node.ports or [0] * len(node.inputs), strict=True):
            if names.get(source, names[index]) != names[index]:
                tensors = edges.setdefault((names[source], names[index]), [])
                tensors += [] if (source, port) in tensors else [(source, port)]
    return edges


def _levels(diff: GraphDiff, edges: list[_Edges]) -> dict[str, int]:
    """Assign each node a row, the same for partners. Empty if the step reversed their order."""
    partners = {
        node_id(AFTER, index): node_id(BEFORE, node.partner)
        for index, node in enumerate(diff.after)
        if node.partner is not None and (node.inputs or index == 0)
    }
    pairs = [pair for side in edges for pair in side]
    # Counted from the outputs, which keeps each weight next to its reader.
    order: TopologicalSorter[str] = TopologicalSorter()
    rows = []
    for tail, head in pairs:
        order.add(partners.get(tail, tail), partners.get(head, head))
    try:
        order.prepare()
    except CycleError:
        return {}
    while row := order.get_ready():
        rows.append(row)
        order.done(*row)
    level = {name: len(rows) - 1 - height for height, row in enumerate(rows) for name in row}
    return {name: level[partners.get(name, name)] for pair in pairs for name in pair}
