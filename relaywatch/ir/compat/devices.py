"""Finds TVM's devices, on this machine or through RPC, and converts targets to and from text."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from relaywatch.data.device import CPU, SIMULATOR, Device, DeviceChoice, Remote, TargetText
from relaywatch.data.tensors import Array
from relaywatch.errors import UsageError, brief
from relaywatch.ir.compat.build_info import mapped_files
from relaywatch.ir.compat.features import has_linkers_in_support, has_tensor_views, has_tvm_ffi
from relaywatch.ir.compat.registry import find_function
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.tir.lowering.targets import is_for_this_system
from relaywatch.ir.tir.nodes import attribute

_CONNECT_ATTEMPTS = 1  # the caller retries


def target_text(target: Any) -> TargetText:
    """Return a target as text that can be saved, compared and sent to a worker."""
    return TargetText(json.dumps(_plain(target.export()), sort_keys=True))


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping) or hasattr(value, "items"):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable | tvm.ir.Array):
        return [_plain(item) for item in value]
    return getattr(value, "value", value)


@cache
def target_of(text: TargetText) -> Any:
    """Return the target that `target_text` described."""
    return tvm.target.Target(json.loads(text.text))


def current_target() -> TargetText | None:
    """Return the target of the enclosing `with target:` block, if there is one."""
    target = tvm.target.Target.current(allow_none=True)
    return None if target is None else target_text(target)


def bound_targets(view: ModuleView) -> list[TargetText]:
    """Return the distinct targets that a module's kernels have in their attributes."""
    targets = {attribute(function, "target") for function in view.kernels.values()} - {None}
    return sorted({target_text(target) for target in targets}, key=lambda target: target.text)


def has_runtime(kind: str) -> bool:
    """Whether this TVM has a runtime for a kind of device, such as "cuda"."""
    return kind == CPU or find_function(f"device_api.{kind}") is not None


def require_device(choice: DeviceChoice) -> None:
    """Raise `UsageError` if the user chose a local device that cannot be used."""
    if choice.remote is None and choice.kind not in (None, SIMULATOR):
        problem = absence(Device(str(choice.kind), choice.index))
        if problem is not None:
            raise UsageError(f"Bad `device`: {problem}. Leave it out, or see `relaywatch doctor`.")


def absence(device: Device) -> str | None:
    """Return why a local device cannot be used, or None if it can."""
    load_libraries(device.libraries)
    if not has_runtime(device.kind):
        return f"this TVM has no runtime for {device.kind}"
    with suppress(RuntimeError, ValueError):  # a missing driver may raise
        if tvm.device(device.kind, device.index).exist:
            return None
    return f"this machine has no device {device}"


def trouble_with(device: Device) -> str | None:
    """Return why a device that exists will not take a tensor, if it will not.

    This makes a context on it, so it is not for the user's process.
    """
    try:
        upload(np.zeros(1, np.uint8), local_device(device.kind, device.index))
    except Exception as error:  # TVM raises many kinds
        return f"{device} cannot be used ({brief(error)})"
    return None


@cache
def load_libraries(paths: tuple[str, ...]) -> list[ctypes.CDLL]:
    """Load shared libraries into this process, once."""
    return [ctypes.CDLL(path) for path in paths]


def libraries_providing(kind: str) -> tuple[str, ...]:
    """Return the loaded libraries, other than TVM's own, that register a kind of device.

    A worker must load them too before it can use that device.
    """
    if kind == CPU or not has_runtime(kind):
        return ()
    mapped = {path for path in mapped_files() if ".so" in path}
    foreign = (path for path in sorted(mapped) if not Path(path).name.startswith("libtvm"))
    return tuple(path for path in foreign if _registers(Path(path), kind))


@cache
def _registers(library: Path, kind: str) -> bool:
    with suppress(OSError, ValueError), library.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return content.find(f"device_api.{kind}\0".encode()) >= 0
    return False


def local_device(kind: str, index: int) -> Any:
    """Return a TVM device of this machine."""
    return tvm.device(kind, index)


def upload(content: Array, device: Any) -> Any:
    """Copy an array of bytes to a new tensor on the device."""
    empty = tvm.runtime.empty if has_tvm_ffi() else tvm.nd.empty
    return empty(content.shape, "uint8", device).copyfrom(content)


def view_of(memory: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """Return a tensor of that shape and type over the memory that `upload` returned."""
    if has_tvm_ffi():
        return memory._create_view(shape, dtype)
    view = _view_of_rank(memory, len(shape))
    contents = view.handle.contents  # older views cannot change the type
    contents.dtype = tvm.DataType(dtype)
    for axis, size in enumerate(shape):
        contents.shape[axis] = size
    return view


def _view_of_rank(memory: Any, rank: int) -> Any:
    if has_tensor_views():
        return memory._create_view((1,) * rank)
    view = tvm.nd.from_dlpack(memory.to_dlpack())
    view.sizes = (ctypes.c_int64 * rank)()  # the view keeps alive what its header points to
    view.handle.contents.ndim, view.handle.contents.shape = rank, view.sizes
    return view


def exported(library: Any) -> tuple[str, bytes]:
    """Export a built module, and return the file's suffix and content.

    It is linked here if it can be, and otherwise by the RPC server.
    """
    home = "tvm.support" if has_linkers_in_support() else "tvm.contrib"
    linker = {}
    if os.environ.get("TVM_NDK_CC"):
        linker = {"fcompile": import_module(f"{home}.ndk").create_shared}
    elif shutil.which("g++") and is_for_this_system(library):
        linker = {"fcompile": import_module(f"{home}.cc").create_shared}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"kernel{'.so' if linker else '.tar'}"
        library.export_library(str(path), **linker)
        return path.suffix, path.read_bytes()


def connect(remote: Remote, seconds: int) -> Any:
    """Open an RPC session. The server ends it after `seconds`, in case a kernel hangs."""
    rpc = import_module("tvm.rpc")
    if remote.is_tracker:
        tracker = rpc.connect_tracker(remote.host, remote.port)
        return tracker.request(remote.key, session_timeout=seconds, max_retry=_CONNECT_ATTEMPTS)
    return rpc.connect(remote.host, remote.port, remote.key, session_timeout=seconds)
