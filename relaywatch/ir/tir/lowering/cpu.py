"""The minimal lowering of a kernel for the CPU: only the passes that LLVM cannot do without.

The optimising passes are under test, so none of them is used.
"""

from __future__ import annotations

from typing import Any

import tvm

from relaywatch.data.device import GPU_LIBRARY
from relaywatch.errors import NeedsGpu
from relaywatch.ir.compat.features import has_te_schedules, needs_flattening_for_bool
from relaywatch.ir.compat.nodes import node_class, with_loop_kind, without_attributes
from relaywatch.ir.compat.targets import PACKED_PREFIX
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.lowering.poison import poison_scratch
from relaywatch.ir.tir.nodes import (
    BLOCKS,
    attribute,
    dtype_of,
    find_pass,
    is_packed,
    kind_of,
    rewrite,
    tir,
)

SYMBOL = "kernel"
_SERIAL, _THREAD_BINDING = 0, 4
_StringImm: Any = node_class(tir, "StringImm")
# Marks a kernel whose indices may bind variables. Checks and flattening both copy indices.
REPEATS_VARIABLES = "relaywatch.repeats_variables"
_ARGUMENTS = {"StorageFlatten": (64,), "NarrowDataType": (32,)}
_IGNORED_ATTRIBUTES = ("op_pattern", "tirx.is_entry_func", "tir.is_entry_func")
_DEVICE_MARKS = {"thread_extent", "__tvm_set_device"}
_DEVICE_CALLS = ("tvm_storage_sync", "tvm_thread_allreduce", "call_ffi_kernel")
_TILE_CALLS = ("tvm_mma_sync", "simdgroup_multiply_accumulate")


def is_gpu_code(contents: KernelContents) -> bool:
    """Whether the kernel is scheduled or lowered for a GPU."""
    return _THREAD_BINDING in contents.loop_kinds or _is_lowered_for_gpu(contents)


def _is_lowered_for_gpu(contents: KernelContents) -> bool:
    is_marked = bool(_DEVICE_MARKS & contents.strings)
    return is_marked or contents.calls(*_DEVICE_CALLS) or calls_gpu_library(contents)


def calls_gpu_library(contents: KernelContents) -> bool:
    """Whether the kernel calls a GPU library, such as cuBLAS."""
    return any(map(GPU_LIBRARY.match, contents.strings))


def needs_gpu(contents: KernelContents) -> bool:
    """Whether it is wrong to compile the kernel for a CPU.

    Threads can be run as plain loops only while the blocks still have their iterators.
    """
    is_opaque = is_gpu_code(contents) and not contents.block_has("iter_vars")
    return is_opaque or _is_lowered_for_gpu(contents) or contents.calls(*_TILE_CALLS)


def require_host_only(contents: KernelContents) -> None:
    """Raise `NeedsGpu` unless the kernel can run on a CPU."""
    if needs_gpu(contents):
        raise NeedsGpu("it is GPU code that cannot soundly run on a CPU")


def flatten(function: Any, callees: dict[Any, Any], contents: KernelContents, target: Any) -> Any:
    """Lower a kernel to a module of serial loops over flat buffers, whose entry is `SYMBOL`."""
    require_host_only(contents)
    packed = is_packed(function)
    function = function.with_attr("global_symbol", symbol_for(packed))
    functions = {**callees, tvm.ir.GlobalVar(SYMBOL): function}
    if contents.loop_kinds - {_SERIAL} or "virtual_thread" in contents.strings:
        functions = {variable: _serial_loops(item) for variable, item in functions.items()}
    if contents.calls("likely"):
        functions = {variable: without_hints(item) for variable, item in functions.items()}
    module = tvm.IRModule({v: _with_target(f, target) for v, f in functions.items()})
    if packed:
        return module
    names = [*_flattening(function, contents), *legalizers(contents, "Compute")]
    return apply_passes(
        module, names + ["ConvertSSA"] * bool(attribute(function, REPEATS_VARIABLES))
    )


def pack(
    flat: Any, contents: KernelContents, *, asserts: bool = True, poison_byte: int | None = None
) -> Any:
    """Lower the result of `flatten` until it is ready for code generation.

    The passes are in TVM's own order, so that later snapshots of the kernel come out equal. Scratch
    memory starts as `poison_byte`, or by default as the last byte given to `set_scratch_poison`.
    """
    packed = is_packed(flat[SYMBOL])
    lowering = [*([] if packed else ["MakePackedAPI"]), *legalizers(contents, "Storage")]
    if not packed or "device_type" in contents.strings:
        lowering.append("LowerTVMBuiltin")
    lowering.append("LowerIntrin")
    if contents.calls("tvm_access_ptr"):
        lowering.append("LowerDeviceStorageAccessInfo")
    module = apply_passes(flat, [*lowering, *([] if asserts else ["SkipAssert"])])
    functions = {variable: _anonymous(item) for variable, item in module.functions.items()}
    if contents.has("AllocBuffer", "Allocate", "BufferRealize") or _allocates(contents):
        functions = {
            variable: poison_scratch(item, poison_byte) for variable, item in functions.items()
        }
    return tvm.IRModule(functions)


def _anonymous(function: Any) -> Any:
    """Remove the kernel's name, and the attributes that code generation does not read."""

    def unnamed(node: Any) -> Any:
        if node.attr_key != "compute_scope":
            return node
        return tir.AttrStmt(node.node, node.attr_key, _StringImm("compute"), node.body)

    if not is_packed(function):
        return function
    function = without_attributes(function, _IGNORED_ATTRIBUTES)
    return function.with_body(rewrite(function.body, ["AttrStmt"], unnamed))


def symbol_for(packed: bool) -> str:
    """Return the `global_symbol` under which a kernel will be found as `SYMBOL`."""
    return PACKED_PREFIX + SYMBOL if packed else SYMBOL


def _allocates(contents: KernelContents) -> bool:
    return contents.block_has("alloc_buffers") or contents.calls("TVMBackendAllocWorkspace")


def _with_target(function: Any, target: Any) -> Any:
    # MakePackedAPI wraps only the functions whose target has a host.
    wrap = attribute(function, "global_symbol") is not None and not is_packed(function)
    return function.with_attr("target", tvm.target.Target(target, target) if wrap else target)


def is_from_te_schedule(function: Any) -> bool:
    """Whether a TE schedule made the kernel, so that `StorageFlatten` is what flattens it."""
    return has_te_schedules() and bool(attribute(function, "from_legacy_te_schedule"))


def _flattening(function: Any, contents: KernelContents) -> list[str]:
    unflat = contents.needs_flattening or contents.block_has("match_buffers")
    if needs_flattening_for_bool():
        unflat |= "bool" in contents.stored_dtypes  # which flattening turns into int8
    if is_from_te_schedule(function):
        realized = contents.has("BufferRealize") or "buffer_bind_scope" in contents.strings
        return ["StorageFlatten"] if unflat or realized else []
    needed = {
        "LowerInitBlock": contents.block_has("init"),
        "ConvertBlocksToOpaque": contents.block_has("iter_vars"),
        "LowerMatchBuffer": contents.block_has("match_buffers"),
        "LowerOpaqueBlock": contents.has(*BLOCKS),
        "FlattenBuffer": unflat or contents.block_has("alloc_buffers"),
    }
    return [name for name, is_needed in needed.items() if is_needed]


def legalizers(contents: KernelContents, stage: str) -> list[str]:
    """Return the passes that legalize the kernel's types. `stage` is "Compute" or "Storage"."""
    marks = {"FP8": "float8", "BF16": "bfloat16"}
    present = [name for name, mark in marks.items() if any(mark in d for d in contents.dtypes)]
    return [f"{name}{stage}Legalize" for name in present]


def apply_passes(module: Any, names: list[str]) -> Any:
    """Apply TIR passes by name, and skip those that this version does not have."""
    for name in names:
        factory = find_pass(name)
        if factory is not None:  # not every version has every pass
            module = factory(*_ARGUMENTS.get(name, ()))(module)
    return module


def without_hints(function: Any) -> Any:
    """Remove `likely`, which the simplifier usually does. Older code generators reject it."""

    def plain(call: Any) -> Any:
        return call.args[0] if str(getattr(call.op, "name", "")).endswith(".likely") else call

    return function.with_body(rewrite(function.body, ["Call"], plain))


def _serial_loops(function: Any) -> Any:
    def plain(node: Any) -> Any:
        if kind_of(node) == "For":
            return with_loop_kind(node, _SERIAL)
        if node.attr_key == "virtual_thread":
            start = tir.const(0, dtype_of(node.value))
            return tir.For(node.node.var, start, node.value, _SERIAL, node.body)
        return node

    return function.with_body(rewrite(function.body, ["For", "AttrStmt"], plain))
