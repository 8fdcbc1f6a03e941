"""The interface of a model's loader, and the values that it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from relaywatch.data.tensors import describe_type
from relaywatch.frameworks.source import Runner
from relaywatch.judge.tolerance import Tolerance

Shapes = Mapping[str, tuple[int, ...]]
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # transposes from each to the other


class ModelFormat(Enum):
    """The kinds of model file that RelayWatch reads."""

    KERAS = auto()
    SAVED_MODEL = auto()
    TFLITE = auto()
    ONNX = auto()
    EXPORTED_PROGRAM = auto()  # from `torch.export.save`
    MXNET = auto()
    CORE_ML = auto()
    JSON = auto()  # from `tvm.ir.save_json`
    RELAY_TEXT = auto()
    SCRIPT = auto()  # TVMScript, which is Python and is run

    @property
    def needs_tensorflow(self) -> bool:
        """Whether checking such a model loads TensorFlow."""
        return self in (ModelFormat.KERAS, ModelFormat.SAVED_MODEL, ModelFormat.TFLITE)


@dataclass(frozen=True)
class Input:
    """One input of a model.

    A free dimension is a name, which inputs may share, or None. `dims` is None for any rank.
    """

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
    """A model as a TVM module, and the means to run it in its own framework.

    `parameters` maps the module's parameters, in order, to the names of the model's inputs.
    `reference` takes and gives arrays in the module's layout, but by the model's names. `converted`
    is the same for the file that the importer was given, if a converter made one.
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
    """A loaded model file of any format."""

    @property
    def inputs(self) -> Sequence[Input]:
        """The inputs that the file declares."""

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it at these shapes. Without `with_reference`, the reference may be left out."""


@runtime_checkable
class SymbolicModel(Protocol):
    """A `Model` whose free dimensions stay symbolic in TVM, and get sizes only when it is run."""

    def require_within_bounds(self, sizes: Mapping[str, int]) -> None:
        """Raise `UsageError` if a size is above the upper bound that the module declares."""
