"""The model that a TVM function was imported from, and the means to run it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, runtime_checkable

from relaywatch.data.operator_calls import OperatorTrace
from relaywatch.data.tensors import Array, Tensor
from relaywatch.judge.tolerance import Tolerance

# Takes the inputs by the model's names, and gives its outputs in order. It may raise anything.
Runner: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Array]]


class CannotCompare(Exception):
    """The model can be no reference, whatever its inputs. The message completes "since"."""


@runtime_checkable
class Traceable(Protocol):
    """A `Runner` that can also give the result of each operator."""

    def trace(self, inputs: Mapping[str, Array]) -> OperatorTrace:
        """Run the model, and return each call of an operator."""


@dataclass(frozen=True)
class SourceModel:
    """A model in its own framework, as the reference of one TVM function.

    Each mapping but `unused` is by the name of the function's parameter.
    """

    framework: str
    run: Runner
    # The model's name for each input. None for one that takes them in order, named "0", "1"...
    inputs: Mapping[str, str] | None
    importer: str | None = None  # as a sentence names it
    weights: Mapping[str, Tensor] = field(default_factory=dict)  # that the importer left unbound
    examples: Mapping[str, Array] = field(default_factory=dict)  # inputs that it is known to take
    unused: Mapping[str, Array] = field(default_factory=dict)  # inputs that the importer dropped
    tolerance: Tolerance | None = None
    may_move_channels: bool = False  # the importer may give an output with its channels first
    # What to do if it cannot be run. If this is set that is an error, and otherwise a warning.
    remedy: str | None = None


def unrunnable(framework: str, reason: str) -> SourceModel:
    """Return a model that only says why it cannot be compared."""

    def run(_: Mapping[str, Array]) -> Sequence[Array]:
        raise CannotCompare(reason)

    return SourceModel(framework, run, {})
