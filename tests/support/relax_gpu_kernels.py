"""Kernels of seeded shapes as dlight schedules them, and faults to plant in their lowering."""

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import dlight

from relaywatch.ir.compat.nodes import load_kind
from relaywatch.ir.tir.nodes import buffer_of, dtype_of, kind_of, tir
from support.relax_faults import in_kernel

TARGETS = {
    "cuda": {"arch": "sm_80", "max_threads_per_block": 1024, "max_shared_memory_per_block": 49152},
    "metal": {"max_threads_per_block": 1024, "max_shared_memory_per_block": 32768},
    "opencl": {"max_threads_per_block": 256, "max_shared_memory_per_block": 32768},
}


def target_for(kind, **settings):
    return tvm.target.Target({"kind": kind, **TARGETS[kind], **settings}, host="llvm")


def product(rows, inner, columns, dtype="float32"):
    a, b = (
        te.placeholder((1, rows, inner), dtype, "a"),
        te.placeholder((columns, inner), dtype, "b"),
    )
    k = te.reduce_axis((0, inner), "k")
    shape = 1, rows, columns
    return [a, b, te.compute(shape, lambda n, i, j: te.sum(a[n, i, k] * b[j, k], k), name="c")]


def _of_one(compute):
    def tensors(random, dtype):
        a = te.placeholder((int(random.integers(2, 9)), int(random.integers(20, 400))), dtype, "a")
        return [a, compute(a)]

    return tensors


def _matmul(random, dtype):
    return product(*map(int, random.integers((2, 17, 8), (48, 33, 80))), dtype)


def _gemv(random, dtype):
    return product(1, 64 * int(random.integers(2, 9)), 16 * int(random.integers(1, 5)), dtype)


# By the name of dlight's rule.
KERNELS = {
    "Matmul": _matmul,
    "GEMV": _gemv,
    "Reduction": _of_one(lambda a: topi.sum(a, 1)),
    "GeneralReduction": _of_one(topi.nn.softmax),
    "Transpose": _of_one(topi.transpose),
    "Fallback": _of_one(lambda a: topi.exp(topi.flip(a, 1))),
}


def scheduled(rule, tensors, target):
    function = te.create_prim_func(tensors)
    with target:
        schedule = getattr(dlight.gpu, rule)().apply(function, target, False)
    return schedule.mod


def seeded(rule, target, seed, dtype="float32"):
    return scheduled(rule, KERNELS[rule](np.random.default_rng(seed), dtype), target)


def _name(call):
    return getattr(call.op, "name", "") if kind_of(call) == "Call" else ""


def without_barrier(statement):
    return tir.Evaluate(0) if _name(statement.value).endswith("storage_sync") else None


def extent_changed(axis, change):
    def changed(node):
        if node.attr_key != "thread_extent" or not node.node.thread_tag.startswith(axis):
            return None
        extent = tir.const(change(int(node.value)), dtype_of(node.value))
        is_usable = int(node.value) > 1 and int(extent) <= 1024
        return tir.AttrStmt(node.node, node.attr_key, extent, node.body) if is_usable else None

    return changed


def shared_index_changed(change):
    def changed(node):
        buffer, (*outer, last) = buffer_of(node), node.indices
        if not buffer.scope().startswith("shared"):
            return None
        indices = [*outer, change(last)]
        if kind_of(node) == "BufferStore":
            return tir.BufferStore(buffer, node.value, indices)
        return buffer[tuple(indices)]

    return changed


def shuffle_changed(place, change):
    def changed(call):
        if not _name(call).endswith("tvm_warp_shuffle_down"):
            return None
        operands = list(call.args)
        operands[place] = tir.const(change(int(operands[place])), "int32")
        return tir.op.tvm_warp_shuffle_down(*operands)

    return changed


_ACCESSES = ("BufferStore", load_kind())
_FLAT = ["tirx.FlattenBuffer", "tirx.StorageRewrite", "tirx.UnrollLoop", "tirx.CommonSubexprElim"]
_REDUCED = ["s_tir.LowerThreadAllreduce", "s_tir.MergeSharedMemoryAllocations"]
_SPLIT = ["tirx.SplitHostDevice", "tirx.MakePackedAPI"]
_EXTENTS = [lambda n: n - 1, lambda n: n // 2, lambda n: n + 1]
_INDICES = [lambda i: i + 1, lambda i: i // 2, lambda i: i - i % 2]
# For each kind of fault: the passes that it may follow, and its variants, each with a node's kind.
FAULTS = {
    "barrier": (["s_tir.InferFragment", *_REDUCED, *_SPLIT], [("Evaluate", without_barrier)]),
    "extent": (
        ["s_tir.LowerOpaqueBlock", *_FLAT, *_REDUCED],
        [("AttrStmt", extent_changed(axis, f)) for axis in ("block", "thread") for f in _EXTENTS],
    ),
    "shared index": (
        ["s_tir.CompactBufferAllocation", "s_tir.LowerOpaqueBlock", *_FLAT, *_REDUCED, *_SPLIT],
        [(kind, shared_index_changed(f)) for kind in _ACCESSES for f in _INDICES],
    ),
    "shuffle": (
        [*_REDUCED, *_SPLIT],
        [
            ("Call", shuffle_changed(2, lambda delta: delta + 1)),
            ("Call", shuffle_changed(2, lambda delta: delta // 2)),
            ("Call", shuffle_changed(3, lambda width: width // 4)),
        ],
    ),
}


def seeded_fault(kind, seed):
    """Returns the pass to plant a fault after, and the fault."""
    random, (places, variants) = np.random.default_rng([seed, 1]), FAULTS[kind]
    place, variant = (each[random.integers(len(each))] for each in (places, variants))
    share = random.random()
    # The device's half sorts last.
    return place, in_kernel(lambda names: names[-1], *variant, which=lambda n: int(share * n))
