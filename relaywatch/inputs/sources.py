"""Where the arguments of a snapshot's function come from, among the inputs of the original."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.signature import Signature, Type
from relaywatch.data.tensors import Computed, LazyInputs, LazyOutputs, Narrowed, Tensor, Value


@dataclass(frozen=True)
class Lifted:
    """One result of the function that transforms the weights."""

    function: str
    sources: tuple[Source, ...]
    index: int


@dataclass(frozen=True)
class Fetched:
    """Becomes `LazyInputs`. With `is_bundle`, those are the members of its one source."""

    sources: tuple[Source, ...]
    function: str | None = None
    is_bundle: bool = False


# An int is an input of the original. None is for a parameter that is only passed to callbacks.
Source: TypeAlias = "int | Lifted | Fetched | LazyOutputs | tuple[Source, ...] | None"


@dataclass(frozen=True)
class ArgumentMap:
    """Where each parameter of a snapshot's function gets its value from."""

    signature: Signature
    sources: tuple[Source, ...]
    nesting: int = 0  # how many tuples the function that transforms the weights wants round them
    registered: tuple[Source, ...] = ()  # the callbacks that it finds by name
    lazy_transform: ArgumentMap | None = None  # from that function's last eager arguments

    @staticmethod
    def of_original(signature: Signature) -> ArgumentMap:
        """Return the map that passes each input on as it is."""
        return ArgumentMap(signature, tuple(range(len(signature.parameters))))

    def arguments(self, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Return this snapshot's arguments, given the original's."""
        pairs = zip(self.sources, self.signature.parameters, strict=True)
        own = (_cast(self._resolve(source, inputs), p.type) for source, p in pairs)
        return (*own, *self._resolve_all(self.registered, inputs))

    def _resolve_all(self, sources: Sequence[Source], inputs: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self._resolve(source, inputs) for source in sources)

    def _resolve(self, source: Source, inputs: Sequence[Value]) -> Value:
        if source is None or isinstance(source, LazyOutputs):
            return source
        if isinstance(source, int):
            return inputs[source]
        if isinstance(source, tuple):
            return self._resolve_all(source, inputs)
        arguments = self._resolve_all(source.sources, inputs)
        if isinstance(source, Fetched):
            if source.is_bundle and isinstance(arguments[0], tuple):
                arguments = arguments[0]
            return LazyInputs(arguments, source.function)
        for _ in range(self.nesting):
            arguments = (arguments,)
        if self.lazy_transform is not None:
            arguments = self.lazy_transform.arguments(arguments)
        return Computed(source.function, arguments, source.index)

    def places_of(self, inputs: Collection[int], original: Signature) -> dict[int, str]:
        """Return the names of some inputs of the original, by their place among the arguments."""
        return {
            place: original.parameters[source].name
            for place, source in enumerate(self.sources)
            if isinstance(source, int) and source in inputs
        }

    def inputs_behind(
        self, arguments: Mapping[int, Value], latest: Mapping[str, tuple[Value, ...]]
    ) -> dict[int, Value]:
        """Invert `arguments`, as far as it can be. Raises `ValueError` if they do not fit.

        A lifted weight leads back to what its transform was given, according to `latest`.
        """
        inputs: dict[int, Value] = {}

        def trace(source: Source, value: Value) -> None:
            if isinstance(source, int):
                inputs[source] = value
            elif isinstance(source, tuple) and isinstance(value, tuple):
                for pair in zip(source, value, strict=True):
                    trace(*pair)
            elif (
                isinstance(source, Lifted) and not self.lazy_transform and source.function in latest
            ):
                nested: Source = source.sources
                for _ in range(self.nesting):
                    nested = (nested,)
                trace(nested, latest[source.function])

        for index, value in arguments.items():
            trace(self.sources[index], value)
        return inputs


def _cast(value: Value, kind: Type) -> Value:
    """Marks a value for conversion, if mixed precision has changed its parameter's type."""
    if isinstance(value, Tensor) and kind.dtype and numpy_dtype(kind.dtype).name != value.dtype:
        return Narrowed(value, numpy_dtype(kind.dtype).name)
    return value
