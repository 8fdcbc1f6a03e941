"""ONNX files, with ONNX Runtime as the reference."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.frameworks.onnx_runtime import ONNX_RUNTIME, OnnxRunner, input_names, tolerance_of
from relaywatch.ir import importers
from relaywatch.models.frameworks import failing_as, importing, require
from relaywatch.models.model import Imported, Input, Shapes

_SAVE_AGAIN = "Export or download it again."


class OnnxModel:
    """A `Model` from an `.onnx` file and its external data."""

    def __init__(self, path: Path) -> None:
        self._path, self._onnx = path, require("onnx")
        with failing_as(f"{path} is not an ONNX model, or is truncated", _SAVE_AGAIN):
            self._model = self._onnx.load(str(path), format="protobuf", load_external_data=False)
        graph = self._model.graph
        if not graph.output or not self._model.opset_import:
            raise UsageError(f"{path} is not an ONNX model, or is truncated. {_SAVE_AGAIN}")
        with failing_as(
            f"The external data of {path} cannot be read",
            "Keep the data files, whole, in the same folder as the model.",
        ):
            self._onnx.load_external_data_for_model(self._model, str(path.absolute().parent))
        names = input_names(self._model)
        self.inputs = [self._input(value) for value in graph.input if value.name in names]

    def _input(self, value: Any) -> Input:
        tensor = value.type.tensor_type
        if tensor.elem_type in (self._onnx.TensorProto.UNDEFINED, self._onnx.TensorProto.STRING):
            raise UsageError(f"The input {value.name} is not a tensor of numbers, as TVM needs.")
        dtype = self._onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        dims = tuple(
            dim.dim_value if dim.dim_value > 0 else dim.dim_param.strip("?") or None
            for dim in tensor.shape.dim
        )
        return Input(value.name, dtype, dims if tensor.HasField("shape") else None)

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it with TVM's ONNX importer."""
        with importing("ONNX", str(self._path)):
            module, parameters = importers.from_onnx(self._model, shapes)
        reference = self._runtime() if with_reference else None
        return Imported(
            module,
            parameters,
            "TVM's ONNX importer",
            ONNX_RUNTIME,
            reference,
            reference_tolerance=tolerance_of(self._model),
        )

    def _runtime(self) -> OnnxRunner:
        require("onnxruntime")
        runner = OnnxRunner(self._path)
        with failing_as(
            f"ONNX Runtime cannot load {self._path}", "--no-reference checks the passes without it."
        ):
            runner.load()
        return runner
