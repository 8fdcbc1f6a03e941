"""Builds Graphviz's HTML-like labels. Every piece of text goes through `escape`."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Sequence

from relaywatch.report.text.numbers import number
from relaywatch.report.visible import visible
from relaywatch.results import DiffNode, State
from relaywatch.results.diffs import Aspect, Note, notes_of

# The page replaces each colour by its value with one of its theme, so no two may be equal.
PALETTE = {
    "ink": "#1f2328",
    "muted": "#59636e",
    "line": "#8c959f",
    "paper": "#ffffff",
    "wash": "#f6f8fa",
    "added": "#1a7f37",
    "added-wash": "#dafbe1",
    "removed": "#bc4c00",
    "removed-wash": "#fff1e5",
    "changed": "#0969da",
    "changed-wash": "#ddf4ff",
    "group": "#8250df",
    "group-wash": "#fbf5ff",
    "wrong": "#cf222e",
    "wrong-wash": "#ffebe9",
}
MARKS = {State.KEPT: "", State.CHANGED: "~ ", State.ADDED: "+ ", State.REMOVED: "- "}
LEGEND = "+ added   - removed   ~ changed   Δ relative L2 against its match   ×N alike changes"
_WIDEST = 38
_MOST_NOTES = 3
_SHOWN_BY_THE_PICTURE = (Aspect.FUSED, Aspect.MERGED)
_READ_WITHOUT_COLON = (Aspect.LOWERED, Aspect.UNFUSED, Aspect.REPLACED, Aspect.VALUES)


def escape(text: str) -> str:
    """Escape text for a label.

    Graphviz reads a backslash as an escape even here, and drops a label that is only "]".
    """
    return html.escape(visible(text), quote=False).replace("\\", "\\\\").replace("]", "&#93;")


def span(text: str, colour: str = "ink", size: int = 10, *, bold: bool = False) -> str:
    """Return escaped text in a colour of `PALETTE`."""
    body = escape(text) or " "  # an empty element is a syntax error
    body = f"<b>{body}</b>" if bold else body
    return f'<font color="{PALETTE[colour]}" point-size="{size}">{body}</font>'


def table(rows: Sequence[str], align: str = "center") -> str:
    """Return a whole label, with one row for each span."""
    cells = "".join(f'<tr><td align="{align}">{row}</td></tr>' for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def shortened(text: str, most: int = _WIDEST) -> str:
    """Cut text to `most` characters, with an ellipsis before its last eight."""
    return text if len(text) <= most else f"{text[: most - 9]}…{text[-8:]}"


def error_text(node: DiffNode) -> str:
    """Return a node's measured error, such as "Δ 2.7e-7", or "" if it has none."""
    parts = [] if node.error is None else [number(node.error)]
    parts += ["NaN/inf"] if node.gains_nan else []
    return f"Δ {', '.join(parts)}" if parts else ""


def node_label(node: DiffNode, repeats: int, frame: str = "") -> str:
    """Return the label of a node that is the example for `repeats` similar changes.

    `frame` is the title of the fused function that the node starts.
    """
    is_named = node.kind == "parameter"
    title = MARKS[node.state] + shortened(node.name if is_named else node.op)
    rows = [span(f"{title}  ×{repeats}" if repeats > 1 else title, size=12, bold=node.computes)]
    rows[:0] = [span(frame, "group", bold=True)] if frame else []
    name = shortened(node.name, 28) if node.computes else ""
    if detail := "  ".join(part for part in (name, error_text(node)) if part):
        rows.append(span(detail, "muted"))
    notes = [note for note in notes_of(node) if note.aspect not in _SHOWN_BY_THE_PICTURE]
    for note in notes[:_MOST_NOTES]:
        rows.append(span(shortened(_caption(note)), "changed"))
    if len(notes) > _MOST_NOTES:
        rows.append(span(f"and {len(notes) - _MOST_NOTES} more", "changed"))
    if node.is_first_wrong:
        rows.append(span("first wrong tensor", "wrong", 11, bold=True))
    return table(rows)


def _caption(note: Note) -> str:
    if note.aspect in (Aspect.LAYOUT, Aspect.DTYPE):
        return note.detail
    return f"{note.subject} {note.detail}" if note.aspect in _READ_WITHOUT_COLON else str(note)


def fold_label(nodes: Sequence[DiffNode]) -> str:
    """Return the label of a box of folded operators: their counts and largest error."""
    states = Counter(node.state for node in nodes)
    kernels = len({node.call for node in nodes if node.call is not None})
    alone = sum(node.call is None for node in nodes)
    title = f"… {len(nodes):,} operators"
    title += f" in {kernels + alone:,} kernels" if kernels and kernels + alone > 1 else ""
    parts = [f"{states[state]:,} {state}" for state in State if states[state]]
    rows = [span(title, "muted", 12), span(", ".join(parts), "muted")]
    if errors := [node.error for node in nodes if node.error is not None]:
        rows.append(span(f"Δ up to {number(max(errors))}", "muted"))
    return table(rows)


def edge_label(source: DiffNode, port: int) -> str:
    """Return the type and layout of result `port` of a node, as a label."""
    kind = source.types[port].replace(", ", ",") if 0 <= port < len(source.types) else ""
    rows = [span(f" {shortened(kind)} ", "muted", 9)]
    if source.layout and port == 0:
        rows.append(span(f" {source.layout}", "ink", 9, bold=True))
    return table(rows, "left")
