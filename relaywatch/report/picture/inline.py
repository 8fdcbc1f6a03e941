"""Prepares pictures for embedding in an HTML page."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from markupsafe import Markup

from relaywatch.report.picture.drawing import graph_dot
from relaywatch.report.picture.engine import render
from relaywatch.report.picture.folding import SideView, fold
from relaywatch.report.picture.labels import error_text
from relaywatch.report.visible import visible
from relaywatch.results import GraphDiff

SECONDS = 30.0
_UNSEEN = re.compile(r"<!--.*?-->|<title>.*?</title>|(?<=>)\n| xml:space=\"preserve\"", re.DOTALL)


@dataclass(frozen=True)
class Picture:
    """A drawn graph diff, with the data that the page's script needs for search and details.

    Each of a side's `nodes` is its index, its partner's, and the numbers of its `_details` in the
    page's list of phrases. Each of a side's `folds` lists the indices of its members.
    """

    svg: Markup
    nodes: list[list[list[int | None]]]
    folds: list[list[list[int]]]


def inline_svg(svg: bytes) -> Markup:
    """Return Graphviz's SVG as inline markup. That is safe, since it escapes the text of labels."""
    text = svg.decode()
    return Markup(_UNSEEN.sub("", text[text.index("<svg") :]))


def pictures_of(graphs: Sequence[GraphDiff]) -> tuple[list[Picture | None], list[str]]:
    """Draw each graph, and return the pictures with the phrases that they share.

    A graph that fails, or is not reached within `SECONDS` in all, gives None.
    """
    views = [fold(graph) for graph in graphs]
    drawn = render([graph_dot(*pair) for pair in zip(graphs, views, strict=True)], "svg", SECONDS)
    phrases: dict[str, int] = {}  # most nodes are the same in many steps

    def entry(view: SideView, index: int) -> list[int | None]:
        numbers = (
            phrases.setdefault(visible(text), len(phrases)) for text in _details(view, index)
        )
        return [index, view.nodes[index].partner, *numbers]

    def picture(svg: bytes, pair: tuple[SideView, SideView]) -> Picture:
        nodes = [[entry(view, at) for at in chain(view.shown, *view.folds)] for view in pair]
        return Picture(inline_svg(svg), nodes, [view.folds for view in pair])

    pairs = zip(drawn, views, strict=True)
    return [picture(svg, pair) if svg else None for svg, pair in pairs], list(phrases)


def _details(view: SideView, index: int) -> tuple[str, ...]:
    """Return a node's name, operator, arguments, facts, state and changes, for `folds.js`."""
    node = view.nodes[index]
    arguments = ", ".join(view.nodes[source].name or "constant" for source in node.inputs)
    places = (f"in {place}" for place in (node.group, node.layer) if place)
    facts = "   ".join(filter(None, (*node.types, node.layout, *places)))
    changes = "; ".join(filter(None, (*node.notes, error_text(node))))
    call = f"({arguments})" if node.computes else ""
    return node.name, node.op, call, facts, node.state.value, changes
