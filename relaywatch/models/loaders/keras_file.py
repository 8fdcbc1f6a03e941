"""Loads `.keras` and `.h5` files with the Keras that can read them, and refuses code in them."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.models.frameworks import failing_as, is_installed, require, tensorflow_on_cpu
from relaywatch.models.model import Permissions
from relaywatch.models.user_code import run_file

# They hold Python bytecode or a pickle, or load another file. Keras's own safe mode does not
# cover `.h5` in every version, so the configuration is read here first.
_CODE = ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer")
_OWN_MODULES = ("keras", "tf_keras", "tensorflow")
_SAVE_AGAIN = "Save the whole model again with model.save('model.keras')."


def load_keras(path: Path, permissions: Permissions) -> Any:
    """Return the Keras model in a file. Code in the file runs only if `permissions` allow it."""
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    with failing_as(f"{path} is truncated or damaged", _SAVE_AGAIN):
        config, version = _read_archive(path) if is_archive else _read_hdf5(path)
    custom = run_file(permissions.custom_objects) if permissions.custom_objects else {}
    custom = {name: value for name, value in custom.items() if callable(value)}
    if not permissions.embedded_code:
        _refuse_code(config, custom, path)
    keras, remedy = _keras_for(version, custom)
    with tempfile.TemporaryDirectory() as folder:
        suffix = ".keras" if is_archive else ".h5"  # Keras goes by the name
        named = path if path.suffix == suffix else shutil.copy(path, Path(folder, f"model{suffix}"))
        with (
            failing_as(f"Keras {keras.__version__} cannot load {path}", remedy),
            tensorflow_on_cpu(),
        ):
            try:
                return keras.models.load_model(
                    str(named), custom, compile=False, safe_mode=not permissions.embedded_code
                )
            except (TypeError, ValueError) as error:
                pattern = r"(?:Unknown (?:layer|activation function):|Could not locate \w+) '(.+?)'"
                if unknown := re.findall(pattern, f"{error} {error.__cause__}"):
                    raise _custom_layer(unknown[-1], path) from error
                raise


def _read_archive(path: Path) -> tuple[Any, str]:
    with zipfile.ZipFile(path) as archive:
        version = json.loads(archive.read("metadata.json")).get("keras_version", "")
        return json.loads(archive.read("config.json")), str(version)


def _read_hdf5(path: Path) -> tuple[Any, str]:
    with require("h5py").File(path, "r") as file:
        config, version = (file.attrs.get(key) for key in ("model_config", "keras_version"))
    if config is None:
        raise UsageError(f"{path} holds weights or data, but no model. {_SAVE_AGAIN}")
    return json.loads(config), version.decode() if isinstance(version, bytes) else str(version)


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        # Losses and metrics are never loaded.
        config = [value for key, value in config.items() if key != "compile_config"]
    for item in config if isinstance(config, list) else ():
        yield from _objects(item)


def _refuse_code(config: Any, custom: dict[str, Any], path: Path) -> None:
    for item in _objects(config):
        kind, module, settings = item["class_name"], item.get("module"), item.get("config")
        if kind in _CODE:
            name = settings.get("name", kind) if isinstance(settings, dict) else kind
            raise UsageError(
                f"{path} has a {kind} layer, {name!r}, which is code that loading would run. "
                "If you trust the file, add --allow-code."
            )
        name = str(settings if kind == "function" else kind).rpartition(">")[2]
        is_foreign = module and str(module).split(".")[0] not in (*_OWN_MODULES, "builtins")
        if is_foreign and name not in custom:  # Keras would import whatever module is named
            raise _custom_layer(name, path)


def _custom_layer(name: str, path: Path) -> UsageError:
    return UsageError(
        f"{path} uses the custom layer or function {name!r}. Name the Python file that defines "
        "it, with --custom-objects FILE."
    )


def _keras_for(version: str, custom: dict[str, Any]) -> tuple[Any, str]:
    """Return the Keras module to load with, and the remedy if that fails."""
    require("tensorflow")
    keras = require("keras")
    saved, installed = version.partition(".")[0], keras.__version__.partition(".")[0]
    if (saved, installed) == ("3", "2"):
        raise UsageError(
            f"Keras {version} saved this model, and Keras {keras.__version__} cannot read it. "
            "Upgrade to TensorFlow 2.16 or later, or check a SavedModel made with model.export."
        )
    if (saved, installed) != ("2", "3"):
        return keras, _SAVE_AGAIN
    layers = [value for value in custom.values() if isinstance(value, type)]
    if is_installed("tf_keras") and not any(issubclass(c, keras.layers.Layer) for c in layers):
        return require("tf_keras"), _SAVE_AGAIN
    return keras, f"Keras {version} saved it. To read it as that would, run: pip install tf-keras"
