"""Follows `LazyGetInput`, `LazySetOutput` and `LazyTransformParams`.

They replace a function's weights or results by callbacks, which a worker then answers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from relaywatch.data.graph import Graph, Node
from relaywatch.data.signature import Signature
from relaywatch.data.tensors import LazyOutputs
from relaywatch.inputs.parameter_matching import CannotFollow
from relaywatch.inputs.sources import ArgumentMap, Fetched, Source

_GET, _SET = "fget_param", "fset_output"  # as the first two passes name their parameters
TRANSFORM = "transform_params"


def made_lazy(
    before: ArgumentMap, after: Signature, graphs: Callable[[], tuple[Graph, Graph]]
) -> ArgumentMap | None:
    """Return the map after a step that makes a function lazy, or None after any other step."""
    old = dict(zip((p.name for p in before.signature.parameters), before.sources, strict=True))
    names = [parameter.name for parameter in after.parameters]
    dropped = [p for p in before.signature.parameters if p.name not in names]
    fetched = Fetched(tuple(old[p.name] for p in dropped))
    callbacks: dict[str, Source] = {_GET: fetched, _SET: LazyOutputs()}
    registered: list[Source] = []
    if not (callbacks.keys() & set(names) - old.keys()):
        getter, setter = _new_callbacks(*graphs()) if dropped and _is_transform(after) else ("", "")
        if not getter:
            return None
        is_bundle = [p.type.kind for p in dropped] == ["tuple"]
        registered = [replace(fetched, function=getter, is_bundle=is_bundle)]
        registered += [LazyOutputs(setter)] if setter else []
    known = callbacks | old
    for parameter in after.parameters:
        if parameter.name not in known and parameter.type.kind != "opaque":
            raise CannotFollow(f"it adds the parameter {parameter.name}, whose value is unknown")
    sources = tuple(known.get(name) for name in names)
    return replace(
        before, signature=after, sources=sources, registered=(*before.registered, *registered)
    )


def _is_transform(signature: Signature) -> bool:
    return signature.name.endswith(TRANSFORM)


def _new_callbacks(before: Graph, after: Graph) -> tuple[str, str]:
    """The registered functions that get and set an item. Their names are the user's choice."""
    known = {node.op for node in before.nodes}
    calls = [n for n in after.nodes if n.kind == "operator" and n.type.kind == "opaque"]

    def taking_index_at(place: int) -> str:
        found = (
            node.op for node in calls if node.op not in known and _is_index(after, node, place)
        )
        return next(found, "")

    return taking_index_at(-1), taking_index_at(-2)


def _is_index(graph: Graph, call: Node, place: int) -> bool:
    return len(call.inputs) >= -place and isinstance(graph.nodes[call.inputs[place]].value, int)
