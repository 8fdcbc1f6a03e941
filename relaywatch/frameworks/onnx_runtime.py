"""Runs an ONNX model in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from relaywatch.data.operator_calls import NamedTensor, OperatorCall, OperatorTrace
from relaywatch.data.tensors import Array, Tensor
from relaywatch.errors import brief
from relaywatch.frameworks.quantised import QuantisedTolerance
from relaywatch.frameworks.source import CannotCompare

ONNX_RUNTIME = "ONNX Runtime"
_READ_ONLY_SHAPES = ("Shape", "Size")


def tolerance_of(model: Any) -> QuantisedTolerance | None:
    """Return the tolerance for a `ModelProto` that is quantised, and None for any other."""
    prefixes = ("QLinear", "Quantize", "DynamicQuant")
    is_quantised = any(node.op_type.startswith(prefixes) for node in model.graph.node)
    return QuantisedTolerance() if is_quantised else None


def input_names(model: Any) -> list[str]:
    """Return the names of a `ModelProto`'s inputs. Old files list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in weights]


class OnnxRunner:
    """A `Traceable` runner of a file, or of a serialised `ModelProto`."""

    def __init__(self, model: Path | bytes) -> None:
        self._model = model
        self._session: Any = None

    def load(self) -> Any:
        """Return the model's session in ONNX Runtime, which is made once."""
        if self._session is None:
            is_file = isinstance(self._model, Path)
            content = str(self._model) if is_file else self._proto().SerializeToString()
            self._session = _session(content)
        return self._session

    def _proto(self) -> Any:
        """The model without its declared shapes, which an importer can be told to replace."""
        onnx = import_module("onnx")
        if isinstance(self._model, Path):
            model = onnx.load(str(self._model), format="protobuf")
        else:
            model = onnx.load_from_string(self._model)
        inputs = set(input_names(model))
        for value in (*(v for v in model.graph.input if v.name in inputs), *model.graph.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        del model.graph.value_info[:]
        return model

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        try:
            session = self.load()
        except ImportError:
            raise CannotCompare("it is not installed (pip install onnxruntime)") from None
        except Exception as error:
            raise CannotCompare(f"it cannot load the model ({brief(error, 250)})") from error
        results = session.run(None, dict(inputs))
        return [array for r in results for array in (r if isinstance(r, list) else [r])]

    def trace(self, inputs: Mapping[str, Array]) -> OperatorTrace:
        """Run the model with the result of every node as an output, and return the calls."""
        onnx, model = import_module("onnx"), self._proto()
        graph = model.graph
        outputs = [value.name for value in graph.output]
        inner = [name for node in graph.node for name in node.output if name]
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in inner if n not in outputs)
        results = _session(model.SerializeToString()).run(None, dict(inputs))
        arrays = dict(zip((value.name for value in graph.output), results, strict=True))
        known = {name: NamedTensor(name, Tensor.of(array)) for name, array in inputs.items()}
        for weight in graph.initializer:
            tensor = Tensor.of(onnx.numpy_helper.to_array(weight))
            known[weight.name] = NamedTensor(weight.name, tensor, is_constant=True)
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        calls = []
        for node in graph.node:
            names = [*filter(None, node.input), *_read_by_subgraphs(node)]
            read = [known[name] for name in dict.fromkeys(names) if name in known]
            is_constant = node.op_type in _READ_ONLY_SHAPES or all(t.is_constant for t in read)
            given = tuple(
                NamedTensor(name, Tensor.of(arrays[name]), is_constant)
                for name in node.output
                if isinstance(arrays.get(name), np.ndarray) and arrays[name].dtype != object
            )
            known |= {each.name: each for each in given}
            form = _form(node, [each.name for each in read], opsets, model.ir_version)
            name = node.name or node.output[0]
            calls.append(OperatorCall(node.op_type, name, tuple(read), given, form))
        return OperatorTrace(calls, outputs)


def _session(model: str | bytes) -> Any:
    runtime = import_module("onnxruntime")
    settings = runtime.SessionOptions()
    # The reference should be the file's operators, not another compiler's rewrite of them.
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    return runtime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def _read_by_subgraphs(node: Any) -> list[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [name for each in inner for name in (*each.input, *_read_by_subgraphs(each))]


def _form(
    node: Any, read: list[str], opsets: Mapping[str, int], ir_version: int
) -> dict[str, Any] | None:
    """The node as JSON. None if it has a tensor or a graph as an attribute, or reads a sequence."""
    helper = import_module("onnx.helper")
    try:
        attributes = {a.name: _plain(helper.get_attribute_value(a)) for a in node.attribute}
        arguments = [{"tensor": read.index(name)} if name else None for name in node.input]
    except ValueError:
        return None
    return {
        "arguments": arguments,
        "keywords": attributes | ({"domain": node.domain} if node.domain else {}),
        "outputs": [bool(name) for name in node.output],
        "opsets": dict(opsets),
        "ir_version": ir_version,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, int | float):
        return value
    raise ValueError(f"a {type(value).__name__} has no form in JSON")
