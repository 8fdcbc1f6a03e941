"""Makes the inputs that every snapshot of one function is run on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.data.execution import POISON_BYTES, Call, other_poison_byte
from relaywatch.data.graph import ValueConstraint
from relaywatch.data.signature import Parameter, Signature, Sizes, size_of, symbols_of
from relaywatch.data.tensors import Array, Shape, Tensor, Uninitialised, Value
from relaywatch.inputs.fit import UserInputs
from relaywatch.inputs.generate import CannotGenerate, Generator, Style, choose_sizes
from relaywatch.inputs.signature_changes import ArgumentMap, Bindings
from relaywatch.results import InputSource

_SECOND_CALL_SIZE = 17


@dataclass(frozen=True)
class ArgumentSets:
    """The inputs of two calls, or of the one that a search tries.

    `generated` are the positions of the tensors that were made up. The second call has fresh
    values for those, except for the weights.
    """

    signature: Signature
    inputs: tuple[tuple[Value, ...], ...]
    generated: frozenset[int]
    sizes: tuple[Sizes, ...]  # of each call
    sources: Mapping[int, InputSource]  # for each parameter but a kernel's outputs
    is_searched: bool = False

    def calls(self, argument_map: ArgumentMap, *, swapped: bool = False) -> tuple[Call, ...]:
        """Return the calls for one snapshot. With `swapped`, each has the other poison byte."""
        poison_bytes = [
            other_poison_byte(poison_byte) if swapped else poison_byte
            for poison_byte in POISON_BYTES
        ]
        pairs = zip(self.inputs, poison_bytes, strict=False)
        return tuple(
            Call(argument_map.arguments(inputs), poison_byte) for inputs, poison_byte in pairs
        )


def call_sizes(
    signature: Signature, given: UserInputs, bindings: Bindings, style: Style
) -> tuple[Sizes, Sizes]:
    """Return the symbolic sizes of each call."""
    known = {**given.sizes, **bindings.sizes}
    for index, value in bindings.values.items():
        dims = signature.parameters[index].type.dims or ()
        shape = (value,) if isinstance(value, int) else getattr(value, "shape", None)
        shape = getattr(value, "dims", shape) or ()
        known |= {dim: n for dim, n in zip(dims, shape, strict=False) if isinstance(dim, str)}
    first, fixed = choose_sizes(signature, known, style), fixed_values(signature, given, bindings)
    # Small sizes never enter the main loop of a tiled kernel, so the second call gets larger ones.
    settled = {
        symbol: first[symbol]
        for index, parameter in enumerate(signature.parameters)
        if index in fixed or parameter.is_weight
        for leaf in parameter.type.leaves()
        for dim in leaf.dims or ()
        for symbol in symbols_of(dim)
    }
    return first, choose_sizes(signature, {**settled, **known}, style, least=_SECOND_CALL_SIZE)


def fixed_values(signature: Signature, given: UserInputs, bindings: Bindings) -> dict[int, Value]:
    """Return the values that are not generated, by position."""
    attached: dict[int, Value] = {
        index: parameter.attached_value
        for index, parameter in enumerate(signature.parameters)
        if parameter.attached_value is not None
    }
    return attached | _usable_inputs(given, bindings) | bindings.values


def free_symbols(signature: Signature, given: UserInputs, bindings: Bindings) -> list[str]:
    """Return the symbolic sizes that neither the user, a pass nor a fixed value has chosen."""
    fixed = tuple(signature.parameters[at] for at in fixed_values(signature, given, bindings))
    settled = {*replace(signature, parameters=fixed).symbols, *given.sizes, *bindings.sizes}
    return [symbol for symbol in signature.symbols if symbol not in settled]


def _usable_inputs(given: UserInputs, bindings: Bindings) -> dict[int, Value]:
    """The user's inputs, unless they conflict with a size or a value that a pass binds."""
    if any(given.sizes.get(name, size) != size for name, size in bindings.sizes.items()):
        return {}
    return {i: value for i, value in given.values.items() if bindings.values.get(i, value) == value}


def make_argument_sets(
    signature: Signature,
    given: UserInputs,
    bindings: Bindings,
    constraints: Sequence[ValueConstraint],
    seed: int,
    style: Style,
    sizes: tuple[Sizes, Sizes],
) -> ArgumentSets:
    """Give each parameter a value for each call. Raises `CannotGenerate`.

    A value that a pass binds comes first, then the user's, then one that is attached to the module.
    The rest are generated from `seed`, at the `sizes` that `call_sizes` gives.
    """
    fixed = fixed_values(signature, given, bindings)

    def value_of(index: int, parameter: Parameter, call: int) -> Value:
        if index in fixed:
            return fixed[index]
        if parameter.access == "out" and parameter.type.dims is not None:
            shape = tuple(size_of(dim, sizes[call]) for dim in parameter.type.dims)
            return Uninitialised(shape, parameter.type.dtype)
        try:
            generator = Generator((seed, index, call), sizes[call], style, call)
            return generator.value(parameter.type, constraints[index])
        except CannotGenerate as error:
            problem = f"no value can be made for {parameter.name!r} ({error}); give it in `inputs`"
            raise CannotGenerate(problem) from error

    parameters = list(enumerate(signature.parameters))
    values = tuple(value_of(index, p, 0) for index, p in parameters)
    inputs = values, tuple(values[i] if p.is_weight else value_of(i, p, 1) for i, p in parameters)
    generated = (i for i, v in enumerate(inputs[0]) if i not in fixed and isinstance(v, Tensor))
    sources = {
        **{
            i: InputSource.GENERATED
            for i, v in enumerate(inputs[0])
            if not isinstance(v, Uninitialised)
        },
        **dict.fromkeys(fixed, InputSource.MODULE),
        **dict.fromkeys(_usable_inputs(given, bindings), InputSource.GIVEN),
    }
    return ArgumentSets(signature, inputs, frozenset(generated), sizes, sources)


def arrays_by_name(signature: Signature, inputs: Sequence[Value]) -> dict[str, Array]:
    """Return the tensors, shapes and scalars among the inputs of a call, as `inputs` takes them."""
    return {
        parameter.name: value.array
        if isinstance(value, Tensor)
        else np.array(getattr(value, "dims", value))
        for parameter, value in zip(signature.parameters, inputs, strict=True)
        if isinstance(value, Tensor | Shape | int | float)
    }
