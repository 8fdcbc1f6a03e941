"""Poisons a kernel's scratch memory where it is allocated, since stale data often looks right."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import tvm

from relaywatch.ir.compat.features import has_flat_allocations
from relaywatch.ir.compat.nodes import pointer_type
from relaywatch.ir.tir.nodes import dtype_of, kind_of, rewrite, tir

# The C library keeps this number for us and does nothing else with it. Compiled code can read it,
# so one build of a kernel serves every poison byte.
_READ_POISON, _SET_POISON = "pthread_getconcurrency", "pthread_setconcurrency"
_LIBC = ctypes.CDLL(None)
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
    return function.with_body(rewrite(function.body, kinds, partial(_poisoned, byte)))


def _poisoned(byte: Any, node: Any) -> Any:
    kind = kind_of(node)
    if kind == "Call":
        if not str(getattr(node.op, "name", "")).endswith("TVMBackendAllocWorkspace"):
            return node
        return _memset(node, byte, node.args[2])  # memset returns its pointer
    if kind == "Allocate":
        poisoning = _poisoning(node.buffer_var, byte, node.extents, str(node.dtype))
        body = tir.SeqStmt([poisoning, node.body])
        return tir.Allocate(node.buffer_var, node.dtype, node.extents, node.condition, body)
    return _after_allocations(node, lambda b: _poisoning(b.data, byte, b.ty.shape, str(b.ty.dtype)))


def _after_allocations(sequence: Any, statement_for: Callable[[Any], Any | None]) -> Any:
    statements = []
    for statement in sequence.seq:  # an allocation is scoped to its sequence, so it must stay in it
        statements.append(statement)
        if kind_of(statement) == "AllocBuffer":
            statements += [item for item in [statement_for(statement.buffer)] if item is not None]
    return tir.SeqStmt(statements) if len(statements) > len(sequence.seq) else sequence


def _poisoning(pointer: Any, byte: Any, extents: Any, dtype: str) -> Any:
    element = tvm.DataType(dtype)
    size = tir.const((element.bits + 7) // 8 * element.lanes, "int64")
    for extent in extents:
        size = size * tir.Cast("int64", extent)
    return tir.Evaluate(_memset(pointer, byte, size))


def _memset(pointer: Any, byte: Any, size: Any) -> Any:
    size = size if dtype_of(size) == "int64" else tir.Cast("int64", size)
    return tir.call_extern(pointer_type(pointer), "memset", pointer, byte, size)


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
