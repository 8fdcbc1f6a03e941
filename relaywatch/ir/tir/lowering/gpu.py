"""The minimal lowering of a kernel for a GPU.

A pass that the user's pipeline has run is never run again, since that could repair the kernel: a
second `ThreadSync` puts back a barrier that was dropped.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import tvm

from relaywatch.data.snapshot import SYNC_SCOPES, sync_mark
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.features import merges_shared_memory_before_split, supports_dlight
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.lowering.cpu import (
    SYMBOL,
    apply_passes,
    is_from_te_schedule,
    legalizers,
    symbol_for,
    without_hints,
)
from relaywatch.ir.tir.lowering.poison import poison_workspaces
from relaywatch.ir.tir.nodes import (
    BLOCKS,
    attribute,
    find_pass,
    is_device_kernel,
    is_packed,
    kind_of,
    post_order,
)

_BLOCK_PASSES = (
    *("CanonicalizeLoop", "LowerCrossThreadReduction", "LowerInitBlock"),
    *("PlanAndUpdateBufferAllocationLocation", "ConvertBlocksToOpaque", "LiftThreadBinding"),
    *("CompactBufferAllocation", "LowerAutoCopy", "UnifyThreadBinding", "LowerMatchBuffer"),
    *("InjectPermutedLayout", "TransformMmaBufferLayout", "LowerOpaqueBlock"),
)
_NO_64_BIT_INDICES = ("metal", "vulkan")
_FALLBACK_THREADS = 64  # few enough for any device, whatever registers the kernel needs


class RunsOnTheHost(Unsupported):
    """Some of the kernel is bound to no thread, so the host would touch the device's memory."""


def fallback_schedule(function: Any, target: Any) -> Any | None:
    """Schedule one thread for each element. Return None unless the kernel has plain blocks."""
    if not supports_dlight() or attribute(function, "tirx.is_host_func"):
        return None
    limits = {"max_num_threads", "max_threads_per_block"} & set(map(str, target.kind.options))
    modest = tvm.target.Target({**target.export(), **dict.fromkeys(limits, _FALLBACK_THREADS)})
    schedule = import_module("tvm.s_tir.dlight").gpu.Fallback().apply(function, modest, False)
    return None if schedule is None else schedule.mod["main"]


def lower_for_gpu(
    function: Any,
    callees: dict[Any, Any],
    contents: KernelContents,
    target: Any,
    done: frozenset[str],
) -> tuple[Any, Any]:
    """Return the host's module, whose entry is `SYMBOL`, and the device's module.

    `target` must have a host. `done` names the passes that the user's pipeline has run.
    """
    packed = is_packed(function)
    entry = function.with_attr("global_symbol", symbol_for(packed))
    functions = {
        tvm.ir.GlobalVar(SYMBOL): entry.with_attr("target", target.host if packed else target)
    }
    alone = tvm.target.Target({k: v for k, v in target.export().items() if k != "host"})
    functions |= {variable: item.with_attr("target", alone) for variable, item in callees.items()}
    if contents.calls("likely"):
        functions = {variable: without_hints(item) for variable, item in functions.items()}
    module = tvm.IRModule(functions)
    is_split = packed or any(map(is_device_kernel, callees.values()))

    def lacking(names: Iterator[str] | tuple[str, ...]) -> list[str]:
        return [name for name in names if name not in done]

    if not is_split:
        module = apply_passes(module, lacking(_flattening(function, contents, target)))
        module = tvm.IRModule({v: poison_workspaces(f) for v, f in module.functions.items()})
    for scope in SYNC_SCOPES:
        if sync_mark(scope) not in done and (sync := find_pass("ThreadSync")):
            module = sync(scope)(module)
    if not is_split:
        module = apply_passes(module, lacking(_splitting()))
    if not packed:
        _require_no_work_on_the_host(module[SYMBOL])
        module = apply_passes(module, ["MakePackedAPI"])
    module = apply_passes(module, [*legalizers(contents, "Storage"), "LowerDeviceKernelLaunch"])
    host, device = split_by_side(module)
    builtins = ["LowerTVMBuiltin"] if not packed or "device_type" in contents.strings else []
    last = ["LowerDeviceStorageAccessInfo", "LowerIntrin"]
    return apply_passes(host, [*builtins, *last]), apply_passes(device, ["LowerWarpMemory", *last])


def split_by_side(module: Any) -> tuple[Any, Any]:
    """Return a module of the host's functions and one of the device's, going by their targets."""
    sides: tuple[dict[Any, Any], dict[Any, Any]] = ({}, {})
    for variable, function in module.functions.items():
        sides[function.attrs["target"].kind.name not in ("llvm", "c")][variable] = function
    return tvm.IRModule(sides[0]), tvm.IRModule(sides[1])


def _flattening(function: Any, contents: KernelContents, target: Any) -> Iterator[str]:
    if is_from_te_schedule(function):
        yield "StorageFlatten"
    elif contents.has(*BLOCKS):
        yield from (*_BLOCK_PASSES, "FlattenBuffer")
    elif contents.needs_flattening:
        yield "FlattenBuffer"
    yield from legalizers(contents, "Compute")
    if target.kind.name in _NO_64_BIT_INDICES:
        yield "NarrowDataType"
    # StorageRewrite is required here, since it lifts shared memory to the top of the kernel.
    yield from ("VectorizeLoop", "InjectVirtualThread", "StorageRewrite")


def _splitting() -> tuple[str, ...]:
    reductions = ("InferFragment", "LowerThreadAllreduce")
    if merges_shared_memory_before_split():
        return (
            *reductions,
            "MergeSharedMemoryAllocations",
            "AnnotateDeviceRegions",
            "SplitHostDevice",
        )
    merges = ("MergeSharedMemoryAllocations", "MergeDynamicSharedMemoryAllocations")
    return (*reductions, "AnnotateDeviceRegions", "SplitHostDevice", *merges)


def _require_no_work_on_the_host(function: Any) -> None:
    if any(kind_of(node) == "BufferStore" for node in post_order(function.body)):
        raise RunsOnTheHost("part of it is not scheduled for the GPU")
