"""Imports a TensorFlow function into TVM, by way of TensorFlow's TFLite converter."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError
from relaywatch.models.frameworks import failing_as, require, tensorflow_on_cpu
from relaywatch.models.loaders.tflite_model import TFLiteModel
from relaywatch.models.model import Imported, Input, Shapes

Forward = Callable[[Sequence[Any]], Sequence[Any]]  # flat lists of TensorFlow's tensors
_OTHER_WAY = "Export the model to ONNX, and check that."


def import_function(
    forward: Forward, inputs: Sequence[Input], shapes: Shapes, label: str, framework: str
) -> Imported:
    """Convert `forward` and import the result. The reference is `forward` itself, unconverted."""
    tf = require("tensorflow")
    frozen = _freeze(forward, inputs, shapes, label)
    lite = TFLiteModel(_convert(frozen, label), f"{label}, once converted to TFLite")
    # The converter orders inputs and outputs as it likes, but keeps their names.
    names = {t.op.name: wanted.name for t, wanted in zip(frozen.inputs, inputs, strict=True)}
    order = [[tensor.op.name for tensor in frozen.outputs].index(name) for name in lite.outputs]
    lite_shapes = {wanted.name: shapes[names[wanted.name]] for wanted in lite.inputs}
    imported = lite.to_tvm(lite_shapes, with_reference=False)

    def reference(arrays: Mapping[str, Array]) -> Sequence[Array]:
        with tensorflow_on_cpu():
            outputs = forward([tf.constant(arrays[wanted.name]) for wanted in inputs])
            return [np.asarray(outputs[index]) for index in order]

    def converted(arrays: Mapping[str, Array]) -> Sequence[Array]:
        return lite.interpreter(lite_shapes)({name: arrays[names[name]] for name in lite_shapes})

    return replace(
        imported,
        parameters={parameter: names[name] for parameter, name in imported.parameters.items()},
        framework=framework,
        reference=reference,
        converted=converted,
    )


def _freeze(forward: Forward, inputs: Sequence[Input], shapes: Shapes, label: str) -> Any:
    """Trace with fixed shapes and constant weights: the converter misreads Keras 3's variables."""
    tf = require("tensorflow")
    constants = require("tensorflow.python.framework.convert_to_constants")
    specs = [
        tf.TensorSpec(shapes[wanted.name], wanted.dtype, re.sub(r"[^A-Za-z0-9_]", "_", wanted.name))
        for wanted in inputs
    ]
    with failing_as(f"TensorFlow cannot run {label} with these shapes", "Check --shape."):
        traced = tf.function(lambda *tensors: list(forward(tensors)), autograph=False)
        function = traced.get_concrete_function(*specs)
        return constants.convert_variables_to_constants_v2(function, lower_control_flow=False)


def _convert(frozen: Any, label: str) -> bytes:
    converter = require("tensorflow").lite.TFLiteConverter.from_concrete_functions([frozen])
    with failing_as(f"TensorFlow cannot convert {label} to TFLite, its way into TVM", _OTHER_WAY):
        try:
            return bytes(converter.convert())
        except Exception as error:
            # The converter's message runs to pages, with the cause somewhere in the middle.
            operators = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
            if not operators:
                raise
            raise UsageError(
                f"{label} reaches TVM through TFLite, which does not support the operators "
                f"{', '.join(operators)}. {_OTHER_WAY}"
            ) from error
