"""Prepares pictures for embedding in an HTML page."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from relaywatch.report.picture.drawing import fold_id, graph_dot, node_id
from relaywatch.report.picture.engine import render
from relaywatch.report.picture.folding import AFTER, SideView, fold
from relaywatch.report.picture.labels import error_text
from relaywatch.results import DiffNode, GraphDiff

SECONDS = 30.0
_UNSEEN = re.compile(r"<!--.*?-->|<title>.*?</title>|(?<=>)\n| xml:space=\"preserve\"", re.DOTALL)
_MOST_LISTED = 12


@dataclass(frozen=True)
class Picture:
    """A drawn graph diff, with the data that the page's script needs for search and details."""

    svg: Markup
    nodes: dict[str, dict[str, object]]  # by SVG id: its description, search words and partner
    is_folded: bool


def inline_svg(svg: bytes) -> Markup:
    """Return Graphviz's SVG as inline markup. That is safe, since it escapes the text of labels."""
    text = svg.decode()
    return Markup(_UNSEEN.sub("", text[text.index("<svg") :]))


def pictures_of(graphs: Sequence[GraphDiff]) -> list[Picture | None]:
    """Draw each graph. One that fails, or is not reached within `SECONDS` in all, gives None."""
    views = [fold(graph) for graph in graphs]
    drawn = render([graph_dot(*pair) for pair in zip(graphs, views, strict=True)], "svg", SECONDS)
    return [
        Picture(inline_svg(svg), _index(pair), any(view.folds for view in pair)) if svg else None
        for svg, pair in zip(drawn, views, strict=True)
    ]


def _index(views: tuple[SideView, SideView]) -> dict[str, dict[str, object]]:
    found: dict[str, dict[str, object]] = {}
    for side, view in enumerate(views):
        for index in view.shown:
            node = view.nodes[index]
            partner = None if node.partner is None else node_id(1 - side, node.partner)
            annotated = (
                node if side == AFTER or node.partner is None else views[AFTER].nodes[node.partner]
            )
            about = "\n".join(
                [_describe(node, view), *annotated.notes, error_text(annotated)]
            ).strip()
            found[node_id(side, index)] = {
                "about": about,
                "words": _words(node),
                "partner": partner,
            }
        for members in view.folds:
            nodes = [view.nodes[member] for member in members]
            names = ", ".join(f"{node.name} = {node.op}" for node in nodes[:_MOST_LISTED])
            about = f"{len(nodes)} folded operators: {names}{', …' * (len(nodes) > _MOST_LISTED)}"
            words = " ".join(dict.fromkeys(word for node in nodes for word in _words(node).split()))
            found[fold_id(side, members)] = {"about": about, "words": words}
    return found


def _words(node: DiffNode) -> str:
    return " ".join(filter(None, (node.name, node.op, node.layout, node.group, node.state.value)))


def _describe(node: DiffNode, view: SideView) -> str:
    arguments = ", ".join(view.nodes[source].name or "constant" for source in node.inputs)
    head = f"{node.name} = {node.op}({arguments})" if node.computes else f"{node.kind} {node.name}"
    return "   ".join(filter(None, (head.strip(), *node.types, node.layout, node.state.value)))
