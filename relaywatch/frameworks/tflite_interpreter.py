"""Runs a TFLite model in the TFLite interpreter."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from relaywatch.data.tensors import Array
from relaywatch.frameworks.quantised import QuantisedTolerance
from relaywatch.frameworks.source import CannotCompare

INTERPRETER = "the TFLite interpreter"


def tolerance_of(model: Any) -> QuantisedTolerance | None:
    """Return the tolerance for a `tflite.Model` that is quantised, and None for any other."""
    graph = model.Subgraphs(0)
    steps, last_steps = {}, [0.0]
    has_scales = False
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        # With quantised weights alone, the interpreter quantises the activations as it runs.
        read = (int(index) for index in operator.InputsAsNumpy()) if operator.InputsLength() else ()
        has_scales |= any(_scale(graph, index) is not None for index in read if index >= 0)
        for result in map(int, operator.OutputsAsNumpy()):
            if (scale := _scale(graph, result)) is not None:
                steps[result] = scale
            elif result in graph.OutputsAsNumpy() and operator.InputsLength():
                last_steps.append(steps.get(operator.Inputs(0), 0.0))  # it dequantises
    return QuantisedTolerance(step=max(last_steps)) if steps or has_scales else None


def _scale(graph: Any, index: int) -> float | None:
    scales = graph.Tensors(index).Quantization()
    return float(scales.Scale(0)) if scales is not None and scales.ScaleLength() else None


class TFLiteRunner:
    """A `Runner` of the bytes of a TFLite file. An input that it is not given holds anything."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def interpreter(self, shapes: Mapping[str, Sequence[int]]) -> Any:
        """Return an interpreter that is ready for inputs of these shapes."""
        interpreter_class, resolvers = _interpreter_api()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # TensorFlow's says that it is deprecated
            # A delegate would be another compiler, with approximations of its own.
            interpreter = interpreter_class(
                model_content=self._content,
                experimental_op_resolver_type=resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
        for item in interpreter.get_input_details():
            if item["name"] in shapes:
                interpreter.resize_tensor_input(item["index"], list(shapes[item["name"]]))
        interpreter.allocate_tensors()
        return interpreter

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        interpreter = self.interpreter({name: array.shape for name, array in inputs.items()})
        places = {item["name"]: item["index"] for item in interpreter.get_input_details()}
        interpreter.reset_all_variables()
        for name, array in inputs.items():
            interpreter.set_tensor(places[name], array)
        interpreter.invoke()
        return [interpreter.get_tensor(o["index"]) for o in interpreter.get_output_details()]


def _interpreter_api() -> tuple[Any, Any]:
    """Return the interpreter's classes, from LiteRT if it is there: TensorFlow is dropping them."""
    with suppress(ImportError):
        litert = import_module("ai_edge_litert.interpreter")
        return litert.Interpreter, litert.OpResolverType
    if (tf := sys.modules.get("tensorflow")) is None:
        raise CannotCompare("it is not loaded (import tensorflow, or pip install ai-edge-litert)")
    return tf.lite.Interpreter, tf.lite.experimental.OpResolverType
