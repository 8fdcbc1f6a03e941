"""Imports models into Relay."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvm import relay

from relaywatch.ir.protocol import (
    CoreMlImporter,
    Imported,
    InputShapes,
    KerasImporter,
    MxnetImporter,
)


class RelayImporters:
    """The `Importers` of Relay."""

    packages = ("tvm.relay.frontend.",)
    exported_program = None

    @property
    def keras(self) -> KerasImporter:
        """The importer of Keras 2 models."""
        return _from_keras

    @property
    def mxnet(self) -> MxnetImporter:
        """The importer of MXNet symbols."""
        return _from_mxnet

    @property
    def core_ml(self) -> CoreMlImporter:
        """The importer of Core ML's neural networks."""
        return _from_core_ml

    def from_onnx(self, model: Any, shapes: InputShapes) -> Imported:
        """Import an ONNX model."""
        lists = {name: list(dims) for name, dims in shapes.items()}
        return _bound(*relay.frontend.from_onnx(model, lists, freeze_params=True))

    def from_tflite(self, model: Any, shapes: InputShapes) -> Imported:
        """Import a TFLite model."""
        return _bound(*relay.frontend.from_tflite(model, shape_dict=dict(shapes)))

    def script_names(self) -> dict[str, Any]:
        """Return no names, since Relay is not written in TVMScript."""
        return {}


def _from_keras(
    model: Any, shapes: InputShapes, dtypes: Mapping[str, str], layout: str
) -> Imported:
    module, weights = relay.frontend.from_keras(model, dict(shapes), layout)
    main = module["main"]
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


def _from_mxnet(
    symbol: Any, parameters: Mapping[str, Any], shapes: InputShapes, dtypes: Mapping[str, str]
) -> Imported:
    return _bound(*relay.frontend.from_mxnet(symbol, dict(shapes), dict(dtypes), dict(parameters)))


def _from_core_ml(model: Any, shapes: InputShapes) -> Imported:
    return _bound(*relay.frontend.from_coreml(model, dict(shapes)))


def _bound(module: Any, weights: Mapping[str, Any]) -> Imported:
    if weights:
        module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    module = relay.transform.InferType()(module)  # if this fails, the importer is at fault
    return module, {str(p.name_hint): str(p.name_hint) for p in module["main"].params}
