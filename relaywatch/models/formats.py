"""Detects a model file's format, and opens it with the right loader."""

from __future__ import annotations

import zipfile
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.models.loaders import mxnet_files
from relaywatch.models.model import Model, ModelFormat, Permissions

FORMATS = (
    ".keras, .h5, a SavedModel folder, .tflite, .onnx, .pt2, .mlmodel, an MXNet checkpoint, "
    "or a TVM module as .json or .py"
)
_KERAS = (".keras", ".h5", ".hdf5")
_SCRIPT = (".py", ".tvmscript", ".relax", ".tir")
_PYTORCH = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".pkl", ".pickle")
# The kinds of file that can be told from their content, by the suffix that claims to be one.
_RECOGNISED = {
    **dict.fromkeys(_KERAS, "a Keras model"),
    ".tflite": "a TFLite model",
    ".pt2": "what torch.export.save writes",
    ".params": "an MXNet model's parameters",
}
_SUFFIXES = {".onnx": ModelFormat.ONNX, ".mlmodel": ModelFormat.CORE_ML, ".json": ModelFormat.JSON}
_HDF5 = b"\x89HDF\r\n\x1a\n"


def open_model(path: Path, permissions: Permissions, entry: str | None = None) -> Model:
    """Load a model. Its loader is imported only now, since each loader imports TVM."""
    kind = format_of(path)
    if kind is ModelFormat.KERAS:
        from relaywatch.models.loaders.keras_model import KerasModel

        return KerasModel(path, permissions)
    if kind is ModelFormat.SAVED_MODEL:
        from relaywatch.models.loaders.saved_model import SavedModel

        return SavedModel(path if path.is_dir() else path.parent, permissions)
    if kind is ModelFormat.TFLITE:
        from relaywatch.models.loaders.tflite_model import TFLiteModel

        return TFLiteModel(path.read_bytes(), str(path))
    if kind is ModelFormat.ONNX:
        from relaywatch.models.loaders.onnx_model import OnnxModel

        return OnnxModel(path)
    if kind is ModelFormat.EXPORTED_PROGRAM:
        from relaywatch.models.loaders.exported_program import open_exported_program

        return open_exported_program(path, permissions)
    if kind is ModelFormat.MXNET:
        from relaywatch.models.loaders.mxnet_model import MxnetModel

        return MxnetModel(path)
    if kind is ModelFormat.CORE_ML:
        from relaywatch.models.loaders.core_ml_model import CoreMlModel

        return CoreMlModel(path)
    from relaywatch.models.loaders.tvm_module import TvmModule

    return TvmModule(path, kind, entry)


def format_of(path: Path) -> ModelFormat:
    """Detect the format from the content or else the suffix. Raises `UsageError` for no model."""
    try:
        if path.is_dir():
            return _folder_format(path)
        with path.open("rb") as file:
            head = file.read(512)
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist. Give a model: {FORMATS}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    suffix, text = path.suffix.lower(), head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not text:
        raise UsageError(f"{path} is empty. Save or download the model again.")
    if text.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if text[:15].lower().startswith((b"<!doctype html", b"<html")):
        raise UsageError(f"{path} is a web page, not a model. Download the file itself.")
    members = _archive_members(path)
    if head.startswith(_HDF5) or {"config.json", "metadata.json"} <= members:
        return ModelFormat.KERAS
    inner = {name.split("/", 1)[-1] for name in members}  # PyTorch adds a folder of any name
    if inner & {"archive_format", "serialized_exported_program.json"}:
        return ModelFormat.EXPORTED_PROGRAM
    if mxnet_files.is_parameters(head) or mxnet_files.is_symbol(path):
        return ModelFormat.MXNET
    if head[4:8] == b"TFL3":
        return ModelFormat.TFLITE
    if path.name == "saved_model.pb":
        return ModelFormat.SAVED_MODEL
    if text.startswith(b"#[version"):
        return ModelFormat.RELAY_TEXT
    if suffix in _SCRIPT:  # by its name only: opening a script runs it
        return ModelFormat.SCRIPT
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    is_pickle = "data.pkl" in inner or head.startswith((b"\x80\x02", b"\x80\x04", b"\x80\x05"))
    raise UsageError(_not_a_model(path, ".pkl" if is_pickle and suffix == ".pt2" else suffix))


def _folder_format(path: Path) -> ModelFormat:
    if (path / "saved_model.pb").exists():
        return ModelFormat.SAVED_MODEL
    if path.suffix.lower() == ".mlpackage":
        return ModelFormat.CORE_ML
    if path.suffix.lower() == ".mlmodelc":
        raise UsageError(f"{path} is a compiled Core ML model. Give the .mlmodel it came from.")
    inside = [file.parent for file in path.glob("*/saved_model.pb")]
    inside += [
        file for file in path.iterdir() if file.suffix in (*_RECOGNISED, ".onnx", ".mlmodel")
    ]
    remedy = f"Did you mean {min(inside)}?" if inside else f"Give a model: {FORMATS}."
    raise UsageError(f"{path} is a folder without saved_model.pb, so not a SavedModel. {remedy}")


def _archive_members(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return set()


def _not_a_model(path: Path, suffix: str) -> str:
    if suffix in _RECOGNISED:
        return f"{path} is not {_RECOGNISED[suffix]}, or is truncated. Save or download it again."
    if suffix in _PYTORCH:
        return (
            f"{path} looks like a pickle or a file of weights, which RelayWatch does not load. "
            "Save the model with torch.export.save or as ONNX, or watch your own script with "
            "`relaywatch run`."
        )
    if suffix == ".pb":
        return f"{path} may be a frozen graph, which is not supported. Export a SavedModel."
    return f"Cannot tell what kind of model {path} is. Give {FORMATS}."
