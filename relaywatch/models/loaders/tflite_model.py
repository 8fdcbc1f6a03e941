"""TFLite files, with TensorFlow's interpreter as the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError
from relaywatch.frameworks.quantised import QuantisedTolerance
from relaywatch.ir import importers
from relaywatch.models.frameworks import failing_as, importing, is_installed, require
from relaywatch.models.model import Imported, Input, Runner, Shapes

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
            "the TFLite interpreter",
            reference,
            reference_tolerance=self._tolerance(),
        )

    def _tolerance(self) -> QuantisedTolerance | None:
        graph = self._model.Subgraphs(0)
        steps, last_steps = {}, [0.0]
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            for result in map(int, operator.OutputsAsNumpy()):
                scales = graph.Tensors(result).Quantization()
                if scales is not None and scales.ScaleLength():
                    steps[result] = float(scales.Scale(0))
                elif result in graph.OutputsAsNumpy() and operator.InputsLength():
                    last_steps.append(steps.get(operator.Inputs(0), 0.0))  # it dequantises
        return QuantisedTolerance(step=max(last_steps)) if steps else None

    def interpreter(self, shapes: Shapes) -> Runner:
        """Return a function that runs it in the TFLite interpreter, at these shapes."""
        interpreter_class, resolvers = _interpreter_api()
        with failing_as(
            f"The TFLite interpreter cannot run {self._label} with these shapes",
            "--no-reference checks the passes without it.",
        ):
            # A delegate would be another compiler, with approximations of its own.
            interpreter = interpreter_class(
                model_content=self._content,
                experimental_op_resolver_type=resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
            places = {item["name"]: item["index"] for item in interpreter.get_input_details()}
            for name, shape in shapes.items():
                interpreter.resize_tensor_input(places[name], list(shape))
            interpreter.allocate_tensors()

        def run(inputs: Mapping[str, Array]) -> Sequence[Array]:
            interpreter.reset_all_variables()
            for name, array in inputs.items():
                interpreter.set_tensor(places[name], array)
            interpreter.invoke()
            return [interpreter.get_tensor(o["index"]) for o in interpreter.get_output_details()]

        return run


def _input(tensor: Any, types: Mapping[int, str]) -> Input:
    """Describe an input by its shape signature, since `Shape` has 1 for a free dimension."""
    dims = [tensor.ShapeSignature(axis) for axis in range(tensor.ShapeSignatureLength())]
    dims = dims or [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
    sizes = tuple(int(dim) if dim >= 0 else None for dim in dims)
    return Input(tensor.Name().decode(), types[tensor.Type()], sizes)


def _interpreter_api() -> tuple[Any, Any]:
    """Return the interpreter's classes, from LiteRT if it is there: TensorFlow is dropping them."""
    if is_installed("ai_edge_litert"):
        litert = require("ai_edge_litert.interpreter")
        return litert.Interpreter, litert.OpResolverType
    lite = require("tensorflow").lite
    return lite.Interpreter, lite.experimental.OpResolverType
