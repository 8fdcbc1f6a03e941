"""Finds the pass that introduced the operator that a kernel computes."""

from __future__ import annotations

from collections.abc import Iterable

from relaywatch.data.graph import Graph, plain_op_name
from relaywatch.data.signature import Type


def creator_of(kernel: str, history: Iterable[tuple[str | None, Graph]]) -> str | None:
    """Return the pass that introduced a kernel's operator, or None if the original had it.

    `history` runs backwards, and gives each graph with the pass that made it, which is None for the
    original. Disabling the returned pass hides a bug in the kernel, so users tend to blame it.
    """
    result: Type | None = None
    creator = None
    for pass_name, graph in history:
        if result is None:
            calls = [n for n in graph.nodes if n.op == kernel and n.type.kind == "tensor"]
            result = calls[0].type if calls else None
        if result is not None:
            if not any(n.type == result and _is_part(n.op, kernel) for n in graph.nodes):
                return creator
            creator = pass_name
    return None


def _is_part(op: str, kernel: str) -> bool:
    return op == kernel or plain_op_name(op) in kernel
