"""TVM's importers, and how to make a reference of the model that each is given."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from relaywatch.frameworks import onnx_runtime, tflite_interpreter
from relaywatch.frameworks.keras_runner import KERAS, KerasRunner
from relaywatch.frameworks.mxnet_runner import MxnetRunner
from relaywatch.frameworks.pytorch_graph import TorchGraph
from relaywatch.frameworks.pytorch_module import TorchScript
from relaywatch.frameworks.pytorch_values import PYTORCH
from relaywatch.frameworks.quantised import QuantisedTolerance
from relaywatch.frameworks.source import CannotCompare, SourceModel
from relaywatch.ir.imported import ImportedFunction

Arguments: TypeAlias = Mapping[str, Any]
Describe: TypeAlias = Callable[[ImportedFunction], SourceModel]
_MXNET = "MXNet"


@dataclass(frozen=True)
class Importer:
    """One of TVM's functions. `copy` takes its arguments by name, before it runs."""

    module: str
    function: str
    label: str
    framework: str
    copy: Callable[[Arguments], Describe]


def _in_order(function: ImportedFunction, names: Sequence[str]) -> dict[str, str]:
    """Relax's importers keep every input in its place, and may rename it."""
    if len(function.inputs) != len(names):
        raise CannotCompare("the module's parameters are not the model's inputs and weights")
    return dict(zip(function.inputs, names, strict=True))


def _by_name(function: ImportedFunction) -> dict[str, str]:
    """Relay's importers keep the names, but drop an input that nothing reads."""
    return {name: name for name in function.inputs}


def _torch_graph(graph: TorchGraph) -> Describe:
    def describe(function: ImportedFunction) -> SourceModel:
        inputs = _in_order(function, graph.inputs)
        examples = {p: graph.examples[name] for p, name in inputs.items() if graph.examples}
        return SourceModel(PYTORCH, graph, inputs, examples=examples)

    return describe


def _exported_program(arguments: Arguments) -> Describe:
    return _torch_graph(TorchGraph.of_exported(arguments["exported_program"]))


def _fx(arguments: Arguments) -> Describe:
    if arguments.get("default_image_layout", "NCHW") != "NCHW":
        raise CannotCompare("`default_image_layout` gives its operators another meaning")
    return _torch_graph(TorchGraph.of_fx(arguments["model"]))


def _torch_script(arguments: Arguments) -> Describe:
    module, infos = arguments["script_module"], dict(arguments["input_infos"])
    run = TorchScript(module, list(infos))
    is_quantised = "quantize" in str(module.inlined_graph)

    def describe(function: ImportedFunction) -> SourceModel:
        unused = {}
        for name in infos.keys() - set(function.inputs):
            is_typed = len(infos[name]) == 2 and isinstance(infos[name][1], str)
            shape, dtype = infos[name] if is_typed else (infos[name], arguments["default_dtype"])
            unused[name] = np.zeros(shape, dtype)
        tolerance = QuantisedTolerance() if is_quantised else None
        return SourceModel(PYTORCH, run, _by_name(function), unused=unused, tolerance=tolerance)

    return describe


def _onnx(arguments: Arguments) -> Describe:
    model = arguments["model"]
    own = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if arguments["opset"] not in (None, *own):
        raise CannotCompare("`opset` is not the model's own, and may change what operators mean")
    run, names = onnx_runtime.OnnxRunner(model.SerializeToString()), onnx_runtime.input_names(model)
    tolerance = onnx_runtime.tolerance_of(model)

    def describe(function: ImportedFunction) -> SourceModel:
        is_named = sorted(function.inputs) == sorted(names)
        inputs = _by_name(function) if is_named else _in_order(function, names)
        return SourceModel(onnx_runtime.ONNX_RUNTIME, run, inputs, tolerance=tolerance)

    return describe


def _tflite(arguments: Arguments) -> Describe:
    model = arguments["model"]
    run = tflite_interpreter.TFLiteRunner(bytes(model._tab.Bytes))
    name, tolerance = tflite_interpreter.INTERPRETER, tflite_interpreter.tolerance_of(model)
    return lambda function: SourceModel(name, run, _by_name(function), tolerance=tolerance)


def _keras(arguments: Arguments) -> Describe:
    model, layout = arguments["model"], arguments["layout"]
    layers = [layer for layer in model.submodules if hasattr(layer, "compute_dtype")]
    if any(getattr(layer, "stateful", False) for layer in layers):
        raise CannotCompare("running it would change the state of its recurrent layers")
    if any(str(layer.compute_dtype).endswith("float16") for layer in layers):
        raise CannotCompare("it computes in 16 bits, and the importer makes that float32")
    formats = {layer.data_format for layer in layers if hasattr(layer, "data_format")}
    may_turn = layout == "NCHW" and "channels_first" not in formats
    tensors = dict(zip(model.input_names, model.inputs, strict=True))

    def describe(function: ImportedFunction) -> SourceModel:
        turned = [
            name
            for name in function.inputs
            if may_turn and _is_turned(function.dims_of(name), list(tensors[name].shape), layers)
        ]
        dtypes = {name: tensor.dtype.name for name, tensor in tensors.items()}
        unused = {
            name: np.zeros([dim or 1 for dim in tensors[name].shape], dtypes[name])
            for name in tensors.keys() - set(function.inputs)
        }
        run = KerasRunner(model, dtypes, turned)
        return SourceModel(
            KERAS, run, _by_name(function), unused=unused, may_move_channels=may_turn
        )

    return describe


def _is_turned(dims: list[int | None], own: list[int | None], layers: Sequence[Any]) -> bool:
    """Whether the user gave the importer an input's shape with its channels first."""

    def fits(shape: list[int | None]) -> bool:
        return all(
            None in pair or pair[0] == pair[1] for pair in zip(shape[1:], own[1:], strict=False)
        )

    if len(dims) < 3 or not fits([dims[0], *dims[2:], dims[1]]):
        return False
    is_spatial = any(f"{len(dims) - 2}D" in type(layer).__name__ for layer in layers)
    return not fits(dims) or is_spatial or len(dims) == 4


def _mxnet(arguments: Arguments) -> Describe:
    symbol = arguments["symbol"]
    if hasattr(symbol, "collect_params"):
        run = MxnetRunner.of_block(symbol, list(arguments["shape"]))
    else:
        parameters = {**(arguments["arg_params"] or {}), **(arguments["aux_params"] or {})}
        run = MxnetRunner(copy.deepcopy(symbol), parameters)
    return lambda function: SourceModel(_MXNET, run, _by_name(function))


_TORCH, _ONNX, _TFLITE = (
    ("TVM's PyTorch importer", PYTORCH),
    ("TVM's ONNX importer", onnx_runtime.ONNX_RUNTIME),
    ("TVM's TFLite importer", tflite_interpreter.INTERPRETER),
)
_RELAX, _RELAY = "tvm.relax.frontend", "tvm.relay.frontend"
IMPORTERS = (
    Importer(
        f"{_RELAX}.torch.exported_program_translator",
        "from_exported_program",
        *_TORCH,
        _exported_program,
    ),
    Importer(f"{_RELAX}.torch.fx_translator", "from_fx", *_TORCH, _fx),  # relax_dynamo calls it
    Importer(f"{_RELAX}.onnx.onnx_frontend", "from_onnx", *_ONNX, _onnx),
    Importer(f"{_RELAX}.tflite.tflite_frontend", "from_tflite", *_TFLITE, _tflite),
    Importer(f"{_RELAY}.pytorch", "from_pytorch", *_TORCH, _torch_script),
    Importer(f"{_RELAY}.onnx", "from_onnx", *_ONNX, _onnx),
    Importer(f"{_RELAY}.tflite", "from_tflite", *_TFLITE, _tflite),
    Importer(f"{_RELAY}.keras", "from_keras", "TVM's Keras importer", KERAS, _keras),
    Importer(f"{_RELAY}.mxnet", "from_mxnet", "TVM's MXNet importer", _MXNET, _mxnet),
)
