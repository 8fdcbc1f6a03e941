"""Makes an IRModule from a model or from text, in the graph-level IR that this TVM has."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from types import FrameType
from typing import Any

import tvm

from relaywatch.errors import Unsupported, UsageError
from relaywatch.ir.compat.features import has_relay
from relaywatch.ir.compat.serialization import load_json
from relaywatch.ir.dialects import default_dialect, load_dialects
from relaywatch.ir.protocol import (
    CoreMlImporter,
    Imported,
    InputShapes,
    MxnetImporter,
    TorchImporter,
)
from relaywatch.ir.tir.nodes import attribute


def is_importing() -> bool:
    """Whether one of TVM's importers is on the stack.

    Its passes are not worth watching: it infers types and folds constants on fragments of the
    model, and catches their errors.
    """
    packages = _importer_packages()
    frame: FrameType | None = sys._getframe()
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith(packages):
        frame = frame.f_back
    return frame is not None


@cache
def _importer_packages() -> tuple[str, ...]:
    return tuple(name for dialect in load_dialects() for name in dialect.importers.packages)


def has_keras_importer() -> bool:
    """Whether `from_keras` can be used."""
    return default_dialect().importers.keras is not None


def from_onnx(model: Any, shapes: InputShapes) -> Imported:
    """Return an ONNX model as a module, and the model's input that each parameter stands for."""
    return default_dialect().importers.from_onnx(model, shapes)


def from_tflite(model: Any, shapes: InputShapes) -> Imported:
    """Return a TFLite model as a module, and the model's input that each parameter stands for."""
    return default_dialect().importers.from_tflite(model, shapes)


def from_keras(model: Any, shapes: InputShapes, dtypes: Mapping[str, str], layout: str) -> Imported:
    """Return a Keras model as a module, and the model's input that each parameter stands for."""
    importer = default_dialect().importers.keras
    if importer is None:
        raise Unsupported(f"TVM {tvm.__version__} has no Keras importer")
    return importer(model, shapes, dtypes, layout)


def mxnet_importer() -> MxnetImporter:
    """Return the MXNet importer. Raises `UsageError` if this TVM has none."""
    if (importer := default_dialect().importers.mxnet) is None:
        raise _needs_relay("MXNet")
    return importer


def core_ml_importer() -> CoreMlImporter:
    """Return the Core ML importer. Raises `UsageError` if this TVM has none."""
    if (importer := default_dialect().importers.core_ml) is None:
        raise _needs_relay("Core ML")
    return importer


def _needs_relay(framework: str) -> UsageError:
    return UsageError(
        f"Only Relay imports {framework} models, and TVM {tvm.__version__} has no Relay. "
        "Use TVM 0.19 or earlier, or convert the model to ONNX."
    )


def exported_program_importer() -> TorchImporter:
    """Return the importer of PyTorch's exported programs. Raises `UsageError` if there is none."""
    if (importer := default_dialect().importers.exported_program) is None:
        raise UsageError(
            f"Only Relax imports what torch.export saves, and TVM {tvm.__version__} is a Relay "
            "build. Export the model to ONNX, or watch a script that calls from_pytorch with "
            "`relaywatch run`."
        )
    return importer


def from_json(text: str) -> Any:
    """Return the object that `tvm.ir.save_json` wrote."""
    load_dialects()  # importing an IR registers the classes of its nodes
    return load_json(text)


def from_relay_text(text: str) -> Any:
    """Parse Relay's text format. Raises `UsageError` if this TVM has no Relay."""
    if not has_relay():
        raise UsageError(f"This is a Relay module, and TVM {tvm.__version__} has no Relay.")
    from relaywatch.ir.compat.relay import parse

    return parse(text)


def as_module(value: Any) -> Any | None:
    """Return a module as it is, a function wrapped in a module, and None for anything else."""
    if isinstance(value, tvm.ir.BaseFunc):
        return tvm.IRModule.from_expr(value)
    return value if isinstance(value, tvm.IRModule) else None


def renamed_like(module: Any, other: Any) -> Any:
    """Return a module of one function under the name of another's, if that has one too."""
    sides = [list(side.functions.items()) for side in (module, other)]
    if list(map(len, sides)) != [1, 1] or sides[0][0][0].name_hint == sides[1][0][0].name_hint:
        return module
    name, function = str(sides[1][0][0].name_hint), sides[0][0][1]
    is_public = attribute(function, "global_symbol") is not None
    return tvm.IRModule(
        {name: function.with_attr("global_symbol", name) if is_public else function}
    )


def script_names() -> dict[str, Any]:
    """Return the names that printed TVMScript uses. The printer writes imports only as comments."""
    from relaywatch.ir.compat.script import tir_script_names  # TVMScript is slow to import

    names = tir_script_names()
    for dialect in load_dialects():
        names |= dialect.importers.script_names()
    return names
