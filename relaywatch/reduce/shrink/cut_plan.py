"""Works out the function that is left when only some operators of a sketch are kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from relaywatch.data.cuts import Cut, Sketch
from relaywatch.data.tensors import Tensor

# For an operator that is removed, the operand that takes the place of its result.
Bypasses: TypeAlias = Mapping[int, int]


def unpacked(sketch: Sketch, results: Iterable[int]) -> list[int]:
    """Return the values behind `results`, looking through tuples and aliases."""
    found = []
    for index in results:
        item = sketch.items[index]
        is_alias = len(item.inputs) == 1 and sketch.items[item.inputs[0]].type == item.type
        gathers = item.op is None and item.inputs and (is_alias or item.type.kind == "tuple")
        found += unpacked(sketch, item.inputs) if gathers else [index]
    return found


def _resolved(index: int, bypasses: Bypasses) -> int:
    while index in bypasses:
        index = bypasses[index]
    return index


def _roots(sketch: Sketch, index: int, bypasses: Bypasses) -> Iterator[int]:
    """Yield the operators and parameters that an item only gathers or picks from."""
    index = _resolved(index, bypasses)
    item = sketch.items[index]
    if item.op is not None or not item.inputs:
        yield index
    else:
        for source in item.inputs:
            yield from _roots(sketch, source, bypasses)


def outputs_left(
    sketch: Sketch, kept: Sequence[int], bypasses: Bypasses, results: Sequence[int]
) -> list[int]:
    """Return the old outputs that are kept, and each kept result that nothing uses any more."""
    items = sketch.items
    outputs = [r for r in results if all(root in kept for root in _roots(sketch, r, {}))]
    users = [*outputs, *(source for index in kept for source in items[index].inputs)]
    used = {root for source in users for root in _roots(sketch, source, bypasses)}
    for index in (index for index in kept if index not in used):
        picks = [i for i, item in enumerate(items) if item.op is None and item.inputs == (index,)]
        outputs += picks if picks and items[index].type.kind == "tuple" else [index]
    return outputs


def plan_cut(
    sketch: Sketch,
    kept: Sequence[int],
    bypasses: Bypasses,
    results: Sequence[int],
    values: Mapping[int, Tensor],
) -> Cut:
    """Return the cut that keeps these operators. Raises `LookupError` if there is none.

    A removed value becomes an input, a weight or a constant, according to what it depended on.
    """
    items, stays = sketch.items, set(kept)
    depends: list[int] = []  # 2 on an input, 1 on weights alone, 0 on constants alone
    for index, item in enumerate(items):
        own = 0 if index >= sketch.parameters else 1 + (index < sketch.first_weight)
        depends.append(max([own, *(depends[source] for source in item.inputs)]))
    needed, body, edge, aliases = set(results), [], [], {}
    for index in reversed(range(len(items))):
        item = items[index]
        if index not in needed:
            continue
        roots = (root for root in _roots(sketch, index, {}) if root not in stays)
        is_severed = item.type.kind == "tensor" and any(
            items[root].op is not None or items[root].type.kind == "tuple" for root in roots
        )
        if index in bypasses:
            aliases[index] = _resolved(index, bypasses)
            needed.add(aliases[index])
        elif index < sketch.parameters or is_severed:
            edge.append(index)
        elif item.op is not None and index not in stays:
            raise LookupError(index)
        else:
            body.append(index)
            needed.update(item.inputs)
    uses = [_resolved(source, bypasses) for user in reversed(body) for source in items[user].inputs]
    order = {index: place for place, index in enumerate(dict.fromkeys([*uses, *edge]))}
    # The parameters keep their order, since a script passes them by position.
    edge.sort(key=lambda index: (-depends[index], min(index, sketch.parameters), order[index]))
    return Cut(
        parameters=tuple(index for index in edge if depends[index]),
        first_weight=sum(depends[index] == 2 for index in edge),
        body=tuple(reversed(body)),
        results=tuple(results),
        constants={index: values[index] for index in edge if not depends[index]},
        aliases=aliases,
    )
