"""SavedModel folders, with TensorFlow as the reference."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.models.frameworks import failing_as, require, tensorflow_on_cpu
from relaywatch.models.loaders.through_tflite import import_function
from relaywatch.models.model import Imported, Input, Permissions, Shapes

_DEFAULT_SIGNATURE = "serving_default"
_SAVING = {"SaveV2", "MergeV2Checkpoints"}
# Operators that reach outside the graph: they call Python, or use files or the network.
_UNSAFE_OPERATORS = {
    *("PyFunc", "PyFuncStateless", "EagerPyFunc", "ReadFile", "WriteFile", "MatchingFiles"),
    *("ImmutableConst", "PrintV2", "Save", "SaveSlices", "DebugIdentityV2", "DebugIdentityV3"),
    *("SaveDataset", "SaveDatasetV2", "DatasetToTFRecord", "CreateSummaryFileWriter"),
    *_SAVING,
}


class SavedModel:
    """A `Model` from a SavedModel's default or only signature."""

    def __init__(self, folder: Path, permissions: Permissions) -> None:
        self._label, tf = str(folder), require("tensorflow")
        with failing_as(f"The SavedModel {folder} is damaged or incomplete", "Export it again."):
            if not permissions.embedded_code:
                _refuse_code(folder)
            with tensorflow_on_cpu():
                self._loaded = tf.saved_model.load(str(folder))  # it owns the variables
        signatures = dict(self._loaded.signatures)
        if len(signatures) != 1 and _DEFAULT_SIGNATURE not in signatures:
            raise UsageError(
                f"{folder} has no signature {_DEFAULT_SIGNATURE!r} (it has: "
                f"{', '.join(signatures) or 'none'}). Save it with `signatures=` set to the "
                "function to check."
            )
        self._function = signatures.get(_DEFAULT_SIGNATURE) or next(iter(signatures.values()))
        specs = self._function.structured_input_signature[1]
        self.inputs = [input_of(name, specs[name]) for name in sorted(specs)]

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it through TFLite."""

        def forward(tensors: Sequence[Any]) -> Sequence[Any]:
            names = [wanted.name for wanted in self.inputs]
            outputs = self._function(**dict(zip(names, tensors, strict=True)))
            return [outputs[name] for name in sorted(outputs)]

        return import_function(forward, self.inputs, shapes, self._label, "TensorFlow")


def input_of(name: str, tensor: Any) -> Input:
    """Describe a TensorFlow tensor or spec as an `Input`. Raises `UsageError` for text."""
    tf = require("tensorflow")
    dtype, shape = tf.as_dtype(tensor.dtype).name, tf.TensorShape(tensor.shape)
    if dtype == "string":
        raise UsageError(f"The input {name} is text, and TVM needs tensors of numbers.")
    return Input(name, dtype, None if shape.rank is None else tuple(shape.as_list()))


def _refuse_code(folder: Path) -> None:
    saved = require("tensorflow.core.protobuf.saved_model_pb2").SavedModel()
    saved.ParseFromString((folder / "saved_model.pb").read_bytes())
    found: set[str] = set()
    for meta in saved.meta_graphs:
        # Every SavedModel has operators that save it, which loading does not run.
        found |= {node.op for node in meta.graph_def.node} - _SAVING
        for function in meta.graph_def.library.function:
            is_saver = "_traced_save_" in function.signature.name
            found |= {node.op for node in function.node_def} - (_SAVING if is_saver else set())
    if risky := sorted(found & _UNSAFE_OPERATORS):
        raise UsageError(
            f"{folder} has operators that run Python or use files: {', '.join(risky)}. "
            "If you trust it, add --allow-code."
        )
