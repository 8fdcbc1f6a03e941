"""The inputs that every snapshot of one function is run on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from relaywatch.check.feeds import Bindings, Feed
from relaywatch.check.given import Given
from relaywatch.data.graph import Need
from relaywatch.data.signature import Parameter, Signature, size_of, symbols_of
from relaywatch.data.tensors import Tensor, Uninitialised, Value
from relaywatch.execute.generate import CannotGenerate, Generator, Style, choose_sizes
from relaywatch.execute.jobs import FILLS, Call, other_fill

_SECOND_CALL_SIZE = 17


@dataclass(frozen=True)
class Trial:
    """Two calls. The second has fresh values for what was generated, and the same weights."""

    signature: Signature
    inputs: tuple[tuple[Value, ...], ...]
    generated: frozenset[int]

    def calls(self, feed: Feed, *, swapped: bool = False) -> tuple[Call, ...]:
        fills = [other_fill(fill) if swapped else fill for fill in FILLS]
        pairs = zip(self.inputs, fills, strict=True)
        return tuple(Call(feed.arguments(inputs), fill) for inputs, fill in pairs)


def make_trial(
    signature: Signature,
    given: Given,
    bindings: Bindings,
    needs: Sequence[Need],
    seed: int,
    style: Style,
) -> Trial:
    """What a pass binds comes first, then the user's values, then those the module carries."""
    known = {**given.sizes, **bindings.sizes}
    fixed: dict[int, Value] = {
        index: parameter.attached_value
        for index, parameter in enumerate(signature.parameters)
        if parameter.attached_value is not None
    }
    is_outdated = any(given.sizes.get(name, size) != size for name, size in bindings.sizes.items())
    fixed |= {} if is_outdated else given.values
    fixed |= bindings.values
    for index, value in bindings.values.items():
        dims = signature.parameters[index].type.dims or ()
        shape = (value,) if isinstance(value, int) else getattr(value, "shape", None)
        shape = getattr(value, "dims", shape) or ()
        known |= {dim: n for dim, n in zip(dims, shape, strict=False) if isinstance(dim, str)}
    first = choose_sizes(signature, known, style)
    # Small sizes never enter the main loop of a tiled kernel, so the second call gets larger ones.
    settled = {
        symbol: first[symbol]
        for index, parameter in enumerate(signature.parameters)
        if index in fixed or parameter.is_weight
        for leaf in parameter.type.leaves()
        for dim in leaf.dims or ()
        for symbol in symbols_of(dim)
    }
    larger = choose_sizes(signature, {**settled, **known}, style, least=_SECOND_CALL_SIZE)

    def value_of(index: int, parameter: Parameter, call: int) -> Value:
        if index in fixed:
            return fixed[index]
        sizes = larger if call else first
        if parameter.access == "out" and parameter.type.dims is not None:
            shape = tuple(size_of(dim, sizes) for dim in parameter.type.dims)
            return Uninitialised(shape, parameter.type.dtype)
        draw = 0 if parameter.is_weight else call
        try:
            generator = Generator((seed, index, draw), sizes, style, draw)
            return generator.value(parameter.type, needs[index])
        except CannotGenerate as error:
            problem = f"no value can be made for {parameter.name!r} ({error}); give it in `inputs`"
            raise CannotGenerate(problem) from error

    inputs = tuple(
        tuple(value_of(index, p, call) for index, p in enumerate(signature.parameters))
        for call in range(len(FILLS))
    )
    generated = (i for i, v in enumerate(inputs[0]) if i not in fixed and isinstance(v, Tensor))
    return Trial(signature, inputs, frozenset(generated))
