"""Lists the recipes that change symbolic sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relaywatch.data.signature import Sizes
from relaywatch.inputs.search.constants import CompileConstants
from relaywatch.inputs.search.recipe import Recipe
from relaywatch.inputs.search.space import InputSpace
from relaywatch.inputs.shapes import shapes_hold

# A code generator unrolls and vectorizes by factors that no snapshot shows.
_LAST_SIZES = (67, 2, 64)
_MOST_FACTORS = 12


def sizes_to_try(
    space: InputSpace, constants: CompileConstants, is_thorough: bool
) -> list[list[int]]:
    """Return 1, the declared bounds and the sizes around each factor, in two ranks."""
    signature, factors = space.signature, constants.factors[: _MOST_FACTORS * (1 + 2 * is_thorough)]
    bounds = [*signature.upper_bounds.values(), *signature.lower_bounds.values()]
    first = [1, *(size for factor in factors for size in (factor, factor + 1)), *bounds]
    rest = [size for factor in factors for size in (factor - 1, 2 * factor, 3 * factor + 1)]
    more = [*range(4, 17), 127, 128, 129, 256, 257, 1025] if is_thorough else []
    return [first, [*_LAST_SIZES, *rest, *more]]


def size_recipes(space: InputSpace, ranks: Sequence[Sequence[int]]) -> Iterator[Recipe]:
    """Yield each size for all the free symbols together, and then for each alone."""
    seen = {frozenset(each.items()) for each in space.usual.sizes}
    groups = [space.free_symbols, *([symbol] for symbol in space.free_symbols)]
    for rank in ranks:
        for changed in (dict.fromkeys(group, size) for group in groups for size in rank):
            key = frozenset({**space.sizes, **changed}.items())
            if key not in seen and are_allowed(space, changed):
                yield Recipe("", sizes=changed)
            seen.add(key)


def are_allowed(space: InputSpace, changed: Sizes) -> bool:
    """Whether these sizes keep to the declared bounds, and to what the shapes require."""
    is_in_bounds = all(space.signature.allows(*item) for item in changed.items())
    return is_in_bounds and shapes_hold(space.signature, space.graph, {**space.sizes, **changed})
