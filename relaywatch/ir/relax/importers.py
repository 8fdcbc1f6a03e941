"""Imports models into Relax."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

from relaywatch.ir.protocol import Imported, InputShapes, TorchImporter


class RelaxImporters:
    """The `Importers` of Relax. Each is imported when used, since it needs its format's package."""

    packages = ("tvm.relax.frontend.onnx.", "tvm.relax.frontend.tflite.")
    keras = mxnet = core_ml = None

    @property
    def exported_program(self) -> TorchImporter:
        """The importer of what `torch.export` makes."""
        return _from_exported_program

    def from_onnx(self, model: Any, shapes: InputShapes) -> Imported:
        """Import an ONNX model."""
        lists = {name: list(dims) for name, dims in shapes.items()}
        return _in_order(import_module("tvm.relax.frontend.onnx").from_onnx(model, lists), shapes)

    def from_tflite(self, model: Any, shapes: InputShapes) -> Imported:
        """Import a TFLite model."""
        frontend = import_module("tvm.relax.frontend.tflite")
        return _in_order(frontend.from_tflite(model, shape_dict=dict(shapes)), shapes)

    def script_names(self) -> dict[str, Any]:
        """Return the namespace `R`."""
        return {"R": import_module("tvm.script").relax}


def _from_exported_program(program: Any, inputs: Sequence[str]) -> Imported:
    frontend = import_module("tvm.relax.frontend.torch")
    return _in_order(frontend.from_exported_program(program), inputs)


def _in_order(module: Any, inputs: Iterable[str]) -> Imported:
    """Match parameters to inputs by position, since the importers may rename them."""
    names = [str(parameter.name) for parameter in module["main"].params]
    return module, dict(zip(names, inputs, strict=True))
