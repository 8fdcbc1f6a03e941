"""Keras models, with Keras as the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from relaywatch.data.tensors import Array
from relaywatch.frameworks.keras_runner import KERAS, KerasRunner, forward
from relaywatch.ir import importers
from relaywatch.models.frameworks import importing, require
from relaywatch.models.loaders.keras_file import load_keras
from relaywatch.models.loaders.saved_model import input_of
from relaywatch.models.loaders.through_tflite import import_function
from relaywatch.models.model import (
    CHANNELS_FIRST,
    Imported,
    Input,
    Permissions,
    Shapes,
)


class KerasModel:
    """A `Model` from a `.keras` or `.h5` file."""

    def __init__(self, path: Path, permissions: Permissions) -> None:
        self._label, self._model = str(path), load_keras(path, permissions)
        tensors = getattr(self._model, "inputs", None) or []  # a subclassed model declares none
        self.inputs = [input_of(tensor.name.partition(":")[0], tensor) for tensor in tensors]
        self.inputs = self.inputs or [Input("input", "float32", None)]

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it with TVM's Keras importer where that can be used, and else through TFLite."""
        is_keras_2 = require("keras").__version__.startswith("2.")
        if importers.has_keras_importer() and is_keras_2 and not self._has_users_code():
            return self._import_directly(shapes)
        return import_function(
            partial(forward, self._model), self.inputs, shapes, self._label, KERAS
        )

    def _has_users_code(self) -> bool:
        """Whether it has custom layers, which the converter traces but the importer cannot know."""
        kinds = {type(layer) for layer in (self._model, *self._model.submodules)}
        return any(k.__name__ == "Lambda" or not k.__module__.startswith("keras.") for k in kinds)

    def _import_directly(self, shapes: Shapes) -> Imported:
        """Use TVM's Keras importer. It turns images to NCHW, so the reference turns them back."""
        layers = [layer for layer in self._model.submodules if hasattr(layer, "data_format")]
        is_channels_last = all(layer.data_format != "channels_first" for layer in layers)
        is_turned = is_channels_last and any(len(dims) == 4 for dims in shapes.values())
        layout = _channels_last_layout(layers) if is_channels_last and not is_turned else "NCHW"
        turned = frozenset(name for name, dims in shapes.items() if is_turned and len(dims) == 4)
        tvm_shapes = {
            name: tuple(dims[axis] for axis in CHANNELS_FIRST) if name in turned else dims
            for name, dims in shapes.items()
        }
        dtypes = {wanted.name: wanted.dtype for wanted in self.inputs}
        with importing("Keras", self._label):
            module, parameters = importers.from_keras(self._model, tvm_shapes, dtypes, layout)

        run = KerasRunner(self._model, dtypes, turned)

        def reference(arrays: Mapping[str, Array]) -> Sequence[Array]:
            outputs = run(arrays)
            return [o.transpose(CHANNELS_FIRST) if turned and o.ndim == 4 else o for o in outputs]

        return Imported(
            module, parameters, "TVM's Keras importer", KERAS, reference, channels_first=turned
        )


def _channels_last_layout(layers: Sequence[Any]) -> str:
    kinds = " ".join(type(layer).__name__ for layer in layers)
    return "NDHWC" if "3D" in kinds else "NHWC" if "2D" in kinds else "NWC"
