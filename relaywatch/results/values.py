"""The result types that hold a step's modules and tensors. They are read when they are wanted."""

from __future__ import annotations

from typing import Any, NamedTuple


class StepModules(NamedTuple):
    """The `IRModule` that a step was given, and the one that it left. A crash leaves None."""

    before: Any
    after: Any | None


class StepTensors(NamedTuple):
    """A NumPy array as it should be, and as a step left it. A new tensor has no `expected`."""

    expected: Any | None
    actual: Any
