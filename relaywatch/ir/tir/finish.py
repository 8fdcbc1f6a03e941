"""The lowering that a kernel still lacks before LLVM will take it, and no more.

The optimising passes are the suspects, so none of them is used.
"""

from __future__ import annotations

from typing import Any

import tvm

from relaywatch.ir.protocol import Unsupported
from relaywatch.ir.tir.census import Census
from relaywatch.ir.tir.nodes import BLOCKS, attribute, find_pass, is_packed, kind_of, rewrite, tir
from relaywatch.ir.tir.poison import poison_scratch
from relaywatch.ir.versions import has_tirx

SYMBOL = "kernel"
_SERIAL, _THREAD_BINDING = 0, 4
_DEVICE_MARKS = {"thread_extent", "__tvm_set_device"}
_DEVICE_CALLS = ("tvm_storage_sync", "tvm_thread_allreduce", "call_ffi_kernel")


def require_host_only(census: Census) -> None:
    """Threads can be run as plain loops only while the blocks still have their iterators."""
    has_threads = _THREAD_BINDING in census.loop_kinds
    if (
        _DEVICE_MARKS & census.strings
        or census.calls(*_DEVICE_CALLS)
        or (has_threads and not census.block_has("iter_vars"))
    ):
        raise Unsupported("it is GPU code, and snapshots run on the CPU only")


def finish(
    function: Any, callees: dict[Any, Any], census: Census, target: Any, *, asserts: bool
) -> Any:
    """A module whose function `SYMBOL` is ready for code generation."""
    require_host_only(census)
    packed = is_packed(function)
    function = function.with_attr("global_symbol", _symbol(packed))
    functions = {**callees, tvm.ir.GlobalVar(SYMBOL): function}
    if census.loop_kinds - {_SERIAL} or "virtual_thread" in census.strings:
        functions = {variable: _serial_loops(item) for variable, item in functions.items()}
    if census.calls("likely"):
        functions = {variable: _without_hints(item) for variable, item in functions.items()}
    module = tvm.IRModule({v: _with_target(f, target) for v, f in functions.items()})
    if not packed:
        module = _apply(module, _flattening(function, census))
        module = _apply(module, [*_legalizers(census, "Compute"), "MakePackedAPI"])
    module = _apply(module, [*_legalizers(census, "Storage"), *([] if asserts else ["SkipAssert"])])
    if census.has("AllocBuffer", "Allocate", "BufferRealize") or _allocates(census):
        module = tvm.IRModule({v: poison_scratch(f) for v, f in module.functions.items()})
    lowering = ["LowerTVMBuiltin"] if not packed or "device_type" in census.strings else []
    lowering.append("LowerIntrin")
    if census.calls("tvm_access_ptr"):
        lowering.append("LowerDeviceStorageAccessInfo")
    return _apply(module, lowering)


def _symbol(packed: bool) -> str:
    return f"__tvm_ffi_{SYMBOL}" if packed and has_tirx() else SYMBOL


def _allocates(census: Census) -> bool:
    return census.block_has("alloc_buffers") or census.calls("TVMBackendAllocWorkspace")


def _with_target(function: Any, target: Any) -> Any:
    # A host marks the functions that MakePackedAPI is to wrap.
    wrap = attribute(function, "global_symbol") is not None and not is_packed(function)
    return function.with_attr("target", tvm.target.Target(target, target) if wrap else target)


def _flattening(function: Any, census: Census) -> list[str]:
    unflat = census.needs_flattening or census.block_has("match_buffers")
    if not has_tirx():
        unflat |= "bool" in census.stored_dtypes  # which flattening turns into int8
        if attribute(function, "from_legacy_te_schedule"):
            realized = census.has("BufferRealize") or "buffer_bind_scope" in census.strings
            return ["StorageFlatten"] if unflat or realized else []
    needed = {
        "LowerInitBlock": census.block_has("init"),
        "ConvertBlocksToOpaque": census.block_has("iter_vars"),
        "LowerMatchBuffer": census.block_has("match_buffers"),
        "LowerOpaqueBlock": census.has(*BLOCKS),
        "FlattenBuffer": unflat or census.block_has("alloc_buffers"),
    }
    return [name for name, is_needed in needed.items() if is_needed]


def _legalizers(census: Census, stage: str) -> list[str]:
    marks = {"FP8": "float8", "BF16": "bfloat16"}
    present = [name for name, mark in marks.items() if any(mark in d for d in census.dtypes)]
    return [f"{name}{stage}Legalize" for name in present]


def _apply(module: Any, names: list[str]) -> Any:
    for name in names:
        factory = find_pass(name)
        if factory is not None:  # not every version has every pass
            module = (factory(64) if name == "StorageFlatten" else factory())(module)
    return module


def _without_hints(function: Any) -> Any:
    """The simplifier usually removes `likely`, and older code generators do not know it."""

    def plain(call: Any) -> Any:
        return call.args[0] if str(getattr(call.op, "name", "")).endswith(".likely") else call

    return function.with_body(rewrite(function.body, ["Call"], plain))


def _serial_loops(function: Any) -> Any:
    def plain(node: Any) -> Any:
        if kind_of(node) == "For":
            step = {"step": node.step} if has_tirx() else {}
            return tir.For(node.loop_var, node.min, node.extent, _SERIAL, node.body, **step)
        if node.attr_key == "virtual_thread":
            start = tir.const(0, str(node.value.ty if has_tirx() else node.value.dtype))
            return tir.For(node.node.var, start, node.value, _SERIAL, node.body)
        return node

    return function.with_body(rewrite(function.body, ["For", "AttrStmt"], plain))
