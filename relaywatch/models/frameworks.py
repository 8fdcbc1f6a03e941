"""Calls frameworks and importers, which may be missing, print a lot, and raise anything."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from relaywatch.errors import RelayWatchError, UsageError, brief

_EXTRAS = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "torch": "torch",
    "mxnet": "mxnet",
    "coremltools": "coreml",
}
_DISPATCHERS = (
    "_convert_operator",
    "convert_op_to_relax",
    "convert_op_to_relay",
    "keras_op_to_relay",
    "_from_mxnet_impl",
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def is_installed(module: str) -> bool:
    """Whether a module can be found, without importing it."""
    return importlib.util.find_spec(module) is not None


def require(module: str) -> Any:
    """Import a framework's module, or raise a `UsageError` that says what to install."""
    install = f"pip install 'relaywatch[{_EXTRAS.get(module, 'tensorflow')}]'"
    if not is_installed(module):
        raise UsageError(f"This model needs {module}, which is not installed. Run: {install}")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with failing_as(f"{module} is installed but does not import", f"Try: {install}"):
        return importlib.import_module(module)


@contextmanager
def failing_as(problem: str, remedy: str = "") -> Iterator[None]:
    """Turn any exception in the block, but our own, into a `UsageError` with these words."""
    try:
        yield
    except RelayWatchError:
        raise
    except Exception as error:
        raise UsageError(f"{problem} ({_cause(error)}). {remedy}".strip()) from error


@contextmanager
def tensorflow_on_cpu() -> Iterator[None]:
    """Make TensorFlow keep its variables and run its operators on the CPU, inside the block.

    On a GPU it would use TF32, whose error would read as a bug in the converter or the importer.
    """
    tf = require("tensorflow")
    # Hiding the GPUs also overrides a device that a saved graph names. It is refused once
    # TensorFlow has started, which a --custom-objects file can cause.
    with suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
    with tf.device("/CPU:0"):
        yield


@contextmanager
def quiet(is_wanted: bool = True) -> Iterator[None]:
    """Discard what the block prints, down to the descriptors, since TensorFlow logs from C++."""
    with ExitStack() as stack:
        if is_wanted:
            sys.stdout.flush()
            sys.stderr.flush()
            # Logging handlers that are made meanwhile keep this file, so it is never closed.
            stack.enter_context(redirect_stdout(_DEVNULL))
            stack.enter_context(redirect_stderr(_DEVNULL))
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(_DEVNULL.fileno(), descriptor)
        yield


_DEVNULL = Path(os.devnull).open("w", errors="replace")  # noqa: SIM115


@contextmanager
def importing(kind: str, label: str, hint: str = "") -> Iterator[None]:
    """Turn a failure of TVM's importer into a `UsageError` that names the operator.

    `kind` is the importer's name and `label` the model's. `hint` is the remedy if the operator is
    known.
    """
    try:
        yield
    except RelayWatchError:
        raise
    except Exception as error:
        operator = _operator_being_imported(error)
        # The importer's builder logs a warning when it is freed, so free it inside `quiet`.
        traceback.clear_frames(error.__traceback__)
        gc.collect()
        where = f" at the operator {operator}" if operator else ""
        remedy = (operator and hint) or "Change the model there, or export it in another format."
        problem = f"TVM's {kind} importer fails on {label}{where}, before any pass has run"
        raise UsageError(f"{problem} ({_cause(error)}). {remedy}") from None


def _operator_being_imported(error: Exception) -> str | None:
    """Read the operator's name from the importer's frames, since its messages seldom give it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in _DISPATCHERS:
            name = frame.f_locals.get("op_name") or frame.f_locals.get("op_code_str")
            return name if isinstance(name, str) else None
    return None


def _cause(error: Exception) -> str:
    return _COLOUR.sub("", brief(error, 250)).rstrip(".")
