"""TFLite files, with TensorFlow's interpreter as the reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.frameworks.tflite_interpreter import INTERPRETER, TFLiteRunner, tolerance_of
from relaywatch.ir import importers
from relaywatch.models.frameworks import failing_as, importing, is_installed, require
from relaywatch.models.model import Imported, Input, Shapes

_FIX_SHAPES = (
    "If free dimensions are the cause, convert the model with fixed shapes, or check the Keras "
    "file or SavedModel that it came from."
)


class TFLiteModel:
    """A `Model` from the bytes of a TFLite file. `label` names it in messages."""

    def __init__(self, content: bytes, label: str) -> None:
        self._content, self._label = content, label
        schema = require("tflite")
        types = {n: name.lower() for name, n in vars(schema.TensorType).items() if name.isupper()}
        with failing_as(f"{label} is truncated or damaged", "Convert or download it again."):
            self._model = schema.Model.GetRootAsModel(content, 0)
            graph = self._model.Subgraphs(0)
            for index in range(self._model.BuffersLength()):
                self._model.Buffers(index).DataAsNumpy()
            for index in range(self._model.OperatorCodesLength()):
                self._model.OperatorCodes(index).BuiltinCode()
            self.inputs = [_input(graph.Tensors(int(i)), types) for i in graph.InputsAsNumpy()]
            self.outputs = [graph.Tensors(int(i)).Name().decode() for i in graph.OutputsAsNumpy()]
        if text := [wanted.name for wanted in self.inputs if wanted.dtype == "string"]:
            raise UsageError(f"The input {text[0]} is text, and TVM needs tensors of numbers.")

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it with TVM's TFLite importer."""
        is_free = any(None in (wanted.dims or ()) for wanted in self.inputs)
        with importing("TFLite", self._label, _FIX_SHAPES if is_free else ""):
            module, parameters = importers.from_tflite(self._model, shapes)
        reference = self.interpreter(shapes) if with_reference else None
        return Imported(
            module,
            parameters,
            "TVM's TFLite importer",
            INTERPRETER,
            reference,
            reference_tolerance=tolerance_of(self._model),
        )

    def interpreter(self, shapes: Shapes) -> TFLiteRunner:
        """Return its runner in the TFLite interpreter, which must take these shapes."""
        require("ai_edge_litert.interpreter" if is_installed("ai_edge_litert") else "tensorflow")
        runner = TFLiteRunner(self._content)
        with failing_as(
            f"The TFLite interpreter cannot run {self._label} with these shapes",
            "--no-reference checks the passes without it.",
        ):
            runner.interpreter(shapes)
        return runner


def _input(tensor: Any, types: Mapping[int, str]) -> Input:
    """Describe an input by its shape signature, since `Shape` has 1 for a free dimension."""
    dims = [tensor.ShapeSignature(axis) for axis in range(tensor.ShapeSignatureLength())]
    dims = dims or [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
    sizes = tuple(int(dim) if dim >= 0 else None for dim in dims)
    return Input(tensor.Name().decode(), types[tensor.Type()], sizes)
