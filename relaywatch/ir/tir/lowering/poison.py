"""Poisons a kernel's scratch memory where it is allocated, since stale data often looks right."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import tvm

from relaywatch.ir.compat.features import has_flat_allocations
from relaywatch.ir.compat.nodes import identity, pointer_type
from relaywatch.ir.tir.nodes import as_int64, kind_of, rewrite, tir

# The C library keeps this number for us and does nothing else with it. Compiled code can read it,
# so one build of a kernel serves every poison byte.
_READ_POISON, _SET_POISON = "pthread_getconcurrency", "pthread_setconcurrency"
_LIBC = ctypes.CDLL(None)
_ALWAYS_POISONED, _MOST_POISONED = 1 << 10, 1 << 30  # bytes: at once, and in all iterations
_THREADS = 64
_WORKSPACE_POISON = {"float16": 6e4, "float32": 1e30, "float64": 1e30, "int32": 12345}


def set_scratch_poison(byte: int) -> None:
    """Set the byte that compiled kernels write over their scratch memory from now on."""
    getattr(_LIBC, _SET_POISON)(byte)


def poison_scratch(function: Any, poison_byte: int | None = None) -> Any:
    """Add a `memset` after each allocation: of `poison_byte`, or of `set_scratch_poison`'s byte."""
    kinds = ["SeqStmt", "Call"] if has_flat_allocations() else ["Allocate", "Call"]
    byte = (
        tir.call_extern("int32", _READ_POISON)
        if poison_byte is None
        else tir.const(poison_byte, "int32")
    )
    return function.with_body(
        rewrite(function.body, kinds, _Poisoner(function.body, byte).poisoned)
    )


class _Poisoner:
    def __init__(self, body: Any, byte: Any) -> None:
        self._body, self._byte = body, byte

    def poisoned(self, node: Any) -> Any:
        kind = kind_of(node)
        if kind == "Call":  # memset returns its pointer
            return self._memset(node, node, node.args[2]) if _is_workspace(node) else node
        if kind == "Allocate":
            poisoning = self._statement(node.buffer_var, node.buffer_var, node.extents, node.dtype)
            body = tir.SeqStmt([poisoning, node.body])
            return tir.Allocate(node.buffer_var, node.dtype, node.extents, node.condition, body)
        return _after_allocations(
            node, lambda b: self._statement(b, b.data, b.ty.shape, b.ty.dtype)
        )

    def _statement(self, allocated: Any, pointer: Any, extents: Any, dtype: Any) -> Any:
        element = tvm.DataType(str(dtype))
        size = tir.const((element.bits + 7) // 8 * element.lanes, "int64")
        for extent in extents:
            size = size * as_int64(extent)
        return tir.Evaluate(self._memset(allocated, pointer, size))

    def _memset(self, allocated: Any, pointer: Any, size: Any) -> Any:
        size = as_int64(size)
        if kind_of(size) != "IntImm" or size.value > _ALWAYS_POISONED:
            size = _in_few_iterations(size, self._loops.get(identity(allocated), []))
        return tir.call_extern(pointer_type(pointer), "memset", pointer, self._byte, size)

    @cached_property
    def _loops(self) -> dict[int, list[Any]]:
        """The loops around each allocation, by the identity of what it allocates."""
        found: dict[int, list[Any]] = {}

        def note(loop: Any, node: Any) -> Any:
            kind = kind_of(node)
            if kind != "Call" or _is_workspace(node):
                field = {"Allocate": "buffer_var", "AllocBuffer": "buffer"}.get(kind)
                found.setdefault(identity(getattr(node, field) if field else node), []).append(loop)
            return node

        def search(loop: Any) -> Any:
            kinds = ["AllocBuffer" if has_flat_allocations() else "Allocate", "Call"]
            rewrite(loop.body, kinds, partial(note, loop))
            return loop

        rewrite(self._body, ["For"], search)
        return found


def _in_few_iterations(size: Any, loops: Sequence[Any]) -> Any:
    """The size, or 0 after the second iteration of any loop if poisoning in all would take long.

    Until `CompactBufferAllocation`, an inner loop allocates a whole tensor and uses a few elements.
    The second iterations still show a value that is wrongly expected to last from the first.
    """
    trips = math.prod(
        int(loop.extent) if kind_of(loop.extent) == "IntImm" else 1 << 10 for loop in loops
    )
    if trips <= 1:
        return size
    progress = reduce(tir.Add, (as_int64(loop.loop_var) - as_int64(loop.min) for loop in loops))
    is_cheap = size <= max(_ALWAYS_POISONED, _MOST_POISONED // trips)
    return tir.Select(tir.Or(is_cheap, progress <= 1), size, tir.const(0, "int64"))


def _is_workspace(call: Any) -> bool:
    return str(getattr(call.op, "name", "")).endswith("TVMBackendAllocWorkspace")


def _after_allocations(sequence: Any, statement_for: Callable[[Any], Any | None]) -> Any:
    statements = []
    for statement in sequence.seq:  # an allocation is scoped to its sequence, so it must stay in it
        statements.append(statement)
        if kind_of(statement) == "AllocBuffer":
            statements += [item for item in [statement_for(statement.buffer)] if item is not None]
    return tir.SeqStmt(statements) if len(statements) > len(sequence.seq) else sequence


def poison_workspaces(function: Any) -> Any:
    """Poison the global buffers that a flat GPU kernel allocates.

    They come from a pool, which still holds the results of the last run.
    """
    if not has_flat_allocations() or kind_of(function.body) != "SeqStmt":
        return function
    return function.with_body(_after_allocations(function.body, _poisoning_launch))


def _poisoning_launch(buffer: Any) -> Any | None:
    dtype, shape = str(buffer.ty.dtype), buffer.ty.shape
    if buffer.scope() != "global" or len(shape) != 1 or dtype not in _WORKSPACE_POISON:
        return None
    size = tir.Cast("int32", shape[0])
    extents = {"threadIdx.x": tir.const(_THREADS, "int32"), "blockIdx.x": size // _THREADS + 1}
    axes = [
        tir.IterVar(tvm.ir.Range(0, extent), tir.Var(tag, "int32"), tir.IterVar.ThreadIndex, tag)
        for tag, extent in extents.items()
    ]
    index = axes[1].var * _THREADS + axes[0].var
    store = tir.BufferStore(buffer, tir.const(_WORKSPACE_POISON[dtype], dtype), [index])
    body = tir.IfThenElse(index < size, store, None)
    for axis, extent in zip(axes, extents.values(), strict=True):
        body = tir.AttrStmt(axis, "thread_extent", extent, body)
    return body
