"""What every loader gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from relaywatch.data.tensors import Array, describe_type
from relaywatch.judge.tolerance import Tolerance

Shapes = Mapping[str, tuple[int, ...]]
Runner = Callable[[Mapping[str, Array]], Sequence[Array]]
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # each from the other


@dataclass(frozen=True)
class Input:
    """A free dimension is a name, which inputs may share, or None. `dims` is None for any rank."""

    name: str
    dtype: str
    dims: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        dims = ("...",) if self.dims is None else tuple("?" if d is None else d for d in self.dims)
        return f"{self.name}: {describe_type(self.dtype, dims)}"


@dataclass(frozen=True)
class Permissions:
    """The code that the user has agreed to run."""

    embedded_code: bool = False
    custom_objects: Path | None = None


@dataclass(frozen=True)
class Imported:
    """`parameters` maps the module's parameters, in order, to the names of the model's inputs.

    `reference` takes and gives arrays as the module has them, but by the model's names.
    `converted` is the same for the file that the importer was given, if a converter made one.
    """

    module: Any
    parameters: Mapping[str, str]
    importer: str | None = None
    framework: str | None = None
    reference: Runner | None = None
    converted: Runner | None = None
    channels_first: frozenset[str] = frozenset()  # inputs that the importer turned to NCHW
    reference_tolerance: Tolerance | None = None


class Model(Protocol):
    @property
    def inputs(self) -> Sequence[Input]: ...

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported: ...
