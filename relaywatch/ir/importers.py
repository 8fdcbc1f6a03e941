"""TVM's importers, which make Relax or Relay.

Each gives a module with its weights bound, and the model's input that each parameter stands for.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

import tvm

from relaywatch.errors import UsageError
from relaywatch.ir.compat.features import has_module, has_tirx

_Shapes = Mapping[str, Sequence[int]]
_Result = tuple[Any, dict[str, str]]
_IMPORTERS = ("tvm.relay.frontend.", "tvm.relax.frontend.onnx.", "tvm.relax.frontend.tflite.")


def is_importing() -> bool:
    """An importer infers types and folds constants on scraps of the model, and catches errors."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith(_IMPORTERS):
        frame = frame.f_back
    return frame is not None


def has_keras_importer() -> bool:
    return has_module("tvm.relay")


def from_onnx(model: Any, shapes: _Shapes) -> _Result:
    lists = {name: list(dims) for name, dims in shapes.items()}
    if not has_tirx():
        return _bound(*_relay().frontend.from_onnx(model, lists, freeze_params=True))
    frontend = importlib.import_module("tvm.relax.frontend.onnx")
    return _in_order(frontend.from_onnx(model, lists), shapes)


def from_tflite(model: Any, shapes: _Shapes) -> _Result:
    if not has_tirx():
        return _bound(*_relay().frontend.from_tflite(model, shape_dict=dict(shapes)))
    frontend = importlib.import_module("tvm.relax.frontend.tflite")
    return _in_order(frontend.from_tflite(model, shape_dict=dict(shapes)), shapes)


def from_keras(model: Any, shapes: _Shapes, dtypes: Mapping[str, str], layout: str) -> _Result:
    module, weights = _relay().frontend.from_keras(model, dict(shapes), layout)
    relay, main = _relay(), module["main"]
    # The importer declares every input float32.
    typed = {
        old: relay.var(name, shape=shapes[name], dtype=dtypes[name])
        for old in main.params
        if dtypes.get(name := str(old.name_hint), "float32") != "float32"
    }
    if typed:
        body = relay.bind(main.body, {old: new.astype("float32") for old, new in typed.items()})
        module["main"] = relay.Function([typed.get(old, old) for old in main.params], body)
    return _bound(module, weights)


def from_json(text: str) -> Any:
    importlib.import_module("tvm.relax" if has_tirx() else "tvm.relay")  # registers its nodes
    return tvm.ir.load_json(text)


def from_relay_text(text: str) -> Any:
    if not has_module("tvm.relay"):
        raise UsageError(f"This is a Relay module, and TVM {tvm.__version__} has no Relay.")
    return _relay().fromtext(text)


def as_module(value: Any) -> Any | None:
    if isinstance(value, tvm.ir.BaseFunc):
        return tvm.IRModule.from_expr(value)
    return value if isinstance(value, tvm.IRModule) else None


def script_names() -> dict[str, Any]:
    """What TVM's printer takes for granted: it writes its imports as comments."""
    script = importlib.import_module("tvm.script")
    dialects = {"T": script.tirx, "R": script.relax} if has_tirx() else {"T": script.tir}
    return {"tvm": tvm, "TypeVar": TypeVar, "I": script.ir, **dialects}


def _relay() -> Any:
    return importlib.import_module("tvm.relay")


def _bound(module: Any, weights: Mapping[str, Any]) -> _Result:
    relay = _relay()
    if weights:
        module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    module = relay.transform.InferType()(module)  # if this fails, the importer is at fault
    return module, {str(p.name_hint): str(p.name_hint) for p in module["main"].params}


def _in_order(module: Any, shapes: _Shapes) -> _Result:
    """The Relax importers keep the order of the inputs, but may rename them."""
    names = [str(getattr(p, "name", None) or p.name_hint) for p in module["main"].params]
    return module, dict(zip(names, shapes, strict=True))
