"""Prints the module that a step was given, up to a number of lines."""

from __future__ import annotations

from collections.abc import Callable

from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.text import counted
from relaywatch.explain.diff.text import shortened
from relaywatch.results import TextDiff

MODULE = "module"


def module_listing(
    snapshot: Snapshot, text_of: Callable[[GraphSource | Kernel], str | None], most_lines: int
) -> TextDiff:
    """Return the graph-level functions and then the kernels, as a diff with no changes."""
    lines: list[str] = []

    def add(part: GraphSource | Kernel) -> None:
        text = text_of(part)
        code = (line for line in (text or "").split("\n") if line.strip() and line[0] != "#")
        lines.extend(f" {shortened(line)}" for line in code)
        lines.extend(["@@ TVM cannot print it"] if text is None else [])

    if snapshot.graph is not None:
        add(snapshot.graph)
    waiting = list(snapshot.kernels)
    while waiting and len(lines) < most_lines:  # printing is slow
        name = waiting.pop(0)
        lines.append(f"@@ kernel {name}")
        add(snapshot.kernels[name])
    rest = [f"@@ not kept: {counted(len(waiting), 'kernel')}"] if waiting else []
    return TextDiff(MODULE, (*lines[:most_lines], *rest), 0, 0, len(lines[most_lines:]))
