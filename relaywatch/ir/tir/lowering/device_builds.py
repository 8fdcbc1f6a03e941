"""Builds a kernel for a GPU, or for a machine at the other end of an RPC link."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import tvm

from relaywatch.data.device import CPU, Device, device_kind
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.data.tensors import Blob
from relaywatch.ir.compat.devices import exported, load_libraries, target_of
from relaywatch.ir.tir.builds import LoweredKernel
from relaywatch.ir.tir.kernel import LoadedKernel
from relaywatch.ir.tir.lowering import gpu
from relaywatch.ir.tir.lowering.cpu import (
    SYMBOL,
    calls_gpu_library,
    flatten,
    is_gpu_code,
    pack,
    require_host_only,
)
from relaywatch.ir.tir.lowering.targets import (
    CannotRunHere,
    generate,
    host_target,
    require_this_machine,
    symbol_of,
)
from relaywatch.ir.tir.nodes import attribute, is_device_kernel, is_packed

_CACHED_BUILDS = 1024
_REMOTE_POISON_BYTE = 0xFF  # this process cannot tell a remote kernel which byte to use
_WARP_CALLS = ("tvm_warp_shuffle", "tvm_warp_shuffle_down", "tvm_warp_shuffle_up")


class CannotWork(Exception):
    """The kernel is sure to crash."""


@dataclass(eq=False)
class DeviceBuild:
    """A compiled kernel. `memory` is the kind of device that its tensors must be on."""

    library: Any
    symbol: str
    memory: str
    has_run: bool = False

    @cached_property
    def function(self) -> Any:
        """The kernel, to call in this process."""
        return self.library[self.symbol]

    @cached_property
    def file(self) -> tuple[str, Blob]:
        """The suffix and the content of a library to upload to an RPC server."""
        suffix, content = exported(self.library)
        return suffix, Blob.of(content)


def build_for_device(loaded: LoadedKernel, kernel: Kernel, device: Device) -> DeviceBuild | None:
    """Build a kernel for the device. Return None if it is better run on this machine's CPU."""
    load_libraries(device.libraries)
    has_threads = is_gpu_code(loaded.contents)
    if not device.is_gpu:
        require_host_only(loaded.contents)
    if kernel.engine is Engine.CODEGEN:
        require_scheduled(loaded)
        return build_as_user(loaded, device) if has_threads or device.is_remote else None
    if not device.is_gpu:
        target = _host(device)
        flat = flatten(loaded.function, loaded.callees, loaded.contents, target)
        packed = pack(flat, loaded.contents, poison_byte=_REMOTE_POISON_BYTE)
        return _compile(LoweredKernel.of(packed, target), CPU)
    if has_threads:
        return _scheduled(loaded, kernel, device)
    if not (device.takes_unscheduled and loaded.contents.block_has("iter_vars")):
        return None
    try:
        function = gpu.fallback_schedule(loaded.function, _target(device))
        return function and _lowered_build(function, loaded, frozenset(), device)
    except Exception:  # the fallback schedule fails on some kernels, which then run on the CPU
        return None


def require_scheduled(loaded: LoadedKernel) -> None:
    """Raise `CannotWork` for a lowered kernel that would corrupt the driver's memory if run."""
    if _is_unbound(loaded):
        raise CannotWork("would touch the GPU's memory from the host: it was never scheduled")


def _is_unbound(loaded: LoadedKernel) -> bool:
    """Whether it takes the device's tensors, and computes on the host."""
    contents = loaded.contents
    is_alone = is_packed(loaded.function) and not loaded.callees and not calls_gpu_library(contents)
    return is_alone and is_gpu_code(contents) and contents.has("BufferStore")


def _scheduled(loaded: LoadedKernel, kernel: Kernel, device: Device) -> DeviceBuild | None:
    unbound = CannotRunHere("a kernel is not scheduled for the GPU that it is compiled for")
    if _is_unbound(loaded):
        raise unbound
    if (own := _own_device(loaded)) not in (None, CPU, device.kind) and (
        loaded.contents.calls(*_WARP_CALLS) or "LowerIntrin" in kernel.lowered_by
    ):
        raise CannotRunHere(f"it uses intrinsics of {own}, so it cannot run on {device.kind}")
    try:
        return _lowered_build(loaded.function, loaded, kernel.lowered_by, device)
    except gpu.RunsOnTheHost as error:
        if loaded.contents.block_has("iter_vars"):
            return None
        raise unbound from error


def _lowered_build(
    function: Any, loaded: LoadedKernel, done: frozenset[str], device: Device
) -> DeviceBuild:
    target = _target(device)
    host, kernels = gpu.lower_for_gpu(function, loaded.callees, loaded.contents, target, done)
    module = tvm.IRModule({**host.functions, **kernels.functions})
    return _compile(LoweredKernel.of(module, target), device.kind)


@lru_cache(_CACHED_BUILDS)
def _compile(lowered: LoweredKernel, memory: str) -> DeviceBuild:
    return DeviceBuild(_linked(lowered.module), SYMBOL, memory)


def build_as_user(loaded: LoadedKernel, device: Device | None) -> DeviceBuild:
    """Compile a fully lowered kernel as it is. With no device, this only tests that it compiles."""
    function, memory = loaded.function, _own_device(loaded) or CPU
    if memory == CPU and is_gpu_code(loaded.contents) and device is not None:
        memory = device.kind  # it launches nothing itself, but calls a library that does
    if device is not None and memory not in (CPU, device.kind):
        raise CannotRunHere(f"code for {memory} cannot run on {device.kind}")
    target = attribute(function, "target")
    if target is None or target.kind.name != "llvm":
        raise CannotRunHere(f"code for the target {target and target.kind.name} cannot run here")
    symbol = symbol_of(function)
    library = _linked(tvm.IRModule({**loaded.callees, tvm.ir.GlobalVar(symbol): function}))
    if device is not None and not device.is_remote:
        require_this_machine(library, target)
    return DeviceBuild(library, symbol, memory)


def _linked(module: Any) -> Any:
    host, kernels = gpu.split_by_side(module)
    library = generate(host, _target_in(host))
    if len(kernels.functions):
        library.import_module(generate(kernels, _target_in(kernels)))
    return library


def _target_in(module: Any) -> Any:
    return attribute(next(iter(module.functions.values())), "target")


def _own_device(loaded: LoadedKernel) -> str | None:
    """Return the kind of device that the user's build has bound the kernel to, if any."""
    kernels = [*filter(is_device_kernel, loaded.callees.values()), loaded.function]
    target = attribute(kernels[0], "target")
    return None if target is None else device_kind(str(target.kind.name))


@cache
def _target(device: Device) -> Any:
    is_users = device.target is not None and device.target.device_kind == device.kind
    own = target_of(device.target) if is_users and device.target else tvm.target.Target(device.kind)
    settings = {key: value for key, value in own.export().items() if key != "host"}
    return tvm.target.Target(settings, _host(device))


@cache
def _host(device: Device) -> Any:
    """Return the host's target, which is the user's if the device is remote.

    LLVM's optimiser is off, since it is under test.
    """
    users = target_of(device.target) if device.is_remote and device.target else None
    if users is not None and users.kind.name != "llvm":
        users = users.host
    if users is None or users.kind.name != "llvm":
        return host_target(0)
    settings = {
        k: v
        for k, v in users.export().items()
        if k in ("kind", "mtriple", "mcpu", "mattr", "mabi", "mfloat-abi")
    }
    return tvm.target.Target({**host_target(0).export(), **settings})
