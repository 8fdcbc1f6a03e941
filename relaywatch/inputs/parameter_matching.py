"""Works out which parameter before a step each parameter after it stands for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from relaywatch.data.graph import Graph, plain_op_name
from relaywatch.data.signature import Parameter, Signature


class CannotFollow(Exception):
    """A step changed the signature in such a way that its inputs cannot be derived."""


def kept_parameters(
    before: Signature, after: Signature, graphs: Callable[[], tuple[Graph, Graph]]
) -> list[int] | None:
    """Return where each parameter of `after` was in `before`, or None if some were not there.

    Raises `CannotFollow` if a step may either have moved parameters or have swapped their names.
    """
    old, new = ([p.name for p in signature.parameters] for signature in (before, after))
    in_place, is_same_count = list(range(len(old))), len(old) == len(new)
    are_unique = len(set(old)) == len(old) and len(set(new)) == len(new)
    if are_unique and (set(new) <= set(old) or (before.is_called_by_name and is_same_count)):
        renamed = (index for index, name in enumerate(old) if name not in new)
        by_name = [old.index(name) if name in old else next(renamed) for name in new]
        if before.is_called_by_name or not is_same_count or by_name == in_place:
            return by_name
        return by_name if _were_moved(before, after, by_name, graphs) else in_place
    kinds = [[p.type.kind for p in signature.parameters] for signature in (before, after)]
    return in_place if kinds[0] == kinds[1] else None


def _were_moved(
    before: Signature,
    after: Signature,
    by_name: Sequence[int],
    graphs: Callable[[], tuple[Graph, Graph]],
) -> bool:
    """Whether the parameters moved with their names, or else only the names did.

    The types decide if they can, and then the way in which the body uses each parameter.
    """
    old_types, new_types = (list(map(_type_of, side.parameters)) for side in (before, after))
    fits_by_name = [old_types[index] for index in by_name] == new_types
    if fits_by_name != (old_types == new_types):
        return fits_by_name
    old, new = graphs()
    in_place = range(len(by_name))
    structure = _structure(old, in_place)
    if _structure(new, in_place) == structure:
        return False
    if _structure(new, by_name) == structure:
        return True
    old_uses, new_uses = _uses(old), _uses(new)
    gains = [  # how many more uses a parameter shares with its namesake than with its position
        (new_uses[now] & old_uses[was]).total() - (new_uses[now] & old_uses[now]).total()
        for now, was in enumerate(by_name)
    ]
    if (max(gains) > 0) == (min(gains) < 0):
        raise CannotFollow(f"it either reorders or renames the parameters: it is now {after}")
    return max(gains) > 0


def _type_of(parameter: Parameter) -> Hashable:
    """Leaves out the one dimension of a scalar, which is the parameter's own name."""
    kind = parameter.type
    return parameter.access, kind.dtype if kind.kind == "scalar" else kind


def _structure(graph: Graph, labels: Sequence[int]) -> list[int]:
    """A hash of how each output is computed, given a label for each parameter."""
    hashes = [hash(("parameter", label)) for label in labels]
    for node in graph.nodes[len(labels) :]:
        inputs = tuple(hashes[index] for index in node.inputs)
        hashes.append(hash((node.op, repr(node.attrs), node.value, inputs)))
    return [hashes[index] for index in graph.outputs]


def _uses(graph: Graph) -> list[Counter[tuple[str, int]]]:
    """For each node, the operators that take it, with its position among their inputs."""
    uses: list[Counter[tuple[str, int]]] = [Counter() for _ in graph.nodes]
    users = [(plain_op_name(node.op), node.inputs) for node in graph.nodes]
    for op, inputs in [*users, ("", graph.outputs)]:
        for position, index in enumerate(inputs):
            uses[index][op, position] += 1
    return uses
