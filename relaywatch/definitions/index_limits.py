"""The limits that definitions declare for their index arguments.

Each function takes the shapes of a call's arguments and its attributes. It gives, by an argument's
position, the number of values from 0 up that the definition accepts there in every mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

_Shapes: TypeAlias = Sequence[Sequence[int]]
_Attributes: TypeAlias = Mapping[str, object]
IndexLimits: TypeAlias = Callable[[_Shapes, _Attributes], Mapping[int, int]]


def along_axis(data: int = 0, indices: int = 1) -> IndexLimits:
    """Indices into the attribute `axis` of the data, or with no axis into all of it."""

    def limits(shapes: _Shapes, attributes: _Attributes) -> Mapping[int, int]:
        axis, dims = attributes.get("axis"), shapes[data]
        return {indices: dims[axis] if isinstance(axis, int) else math.prod(dims)}

    return limits


def along_several_axes(shapes: _Shapes, _: _Attributes) -> Mapping[int, int]:
    """Indices into the first axes of the first argument. The shortest axis limits them all."""
    return {1: min(shapes[0])}


def classes(predictions: int, targets: int) -> IndexLimits:
    """The class of each sample, whose axis follows the batch."""
    return lambda shapes, _: {targets: shapes[predictions][:2][-1]}


def depth(_: _Shapes, attributes: _Attributes) -> Mapping[int, int]:
    """Indices into a new axis, whose length is the attribute `depth`."""
    return {0: length} if isinstance(length := attributes.get("depth"), int) else {}


def rows(shapes: _Shapes, _: _Attributes) -> Mapping[int, int]:
    """The row of the first argument that each sample is drawn from."""
    return {2: shapes[0][0]}


def sequence_lengths(shapes: _Shapes, attributes: _Attributes) -> Mapping[int, int]:
    """Lengths, up to the whole of the attribute `seq_axis`."""
    axis = attributes.get("seq_axis")
    return {1: shapes[0][axis] + 1} if isinstance(axis, int) else {}
