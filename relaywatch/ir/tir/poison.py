"""Fill a kernel's scratch memory where it is allocated; stale stack data often looks right."""

from __future__ import annotations

import ctypes
from typing import Any

import tvm

from relaywatch.ir.tir.nodes import dtype_of, kind_of, rewrite, tir
from relaywatch.ir.versions import has_tirx

# The C library keeps this number for us and does nothing else with it. Compiled code can read it,
# so one build of a kernel serves every fill.
_READ_FILL, _SET_FILL = "pthread_getconcurrency", "pthread_setconcurrency"
_LIBC = ctypes.CDLL(None)


def set_scratch_fill(byte: int) -> None:
    getattr(_LIBC, _SET_FILL)(byte)


def poison_scratch(function: Any) -> Any:
    kinds = ["SeqStmt", "Call"] if has_tirx() else ["Allocate", "Call"]
    return function.with_body(rewrite(function.body, kinds, _poisoned))


def _poisoned(node: Any) -> Any:
    kind = kind_of(node)
    if kind == "Call":
        if not str(getattr(node.op, "name", "")).endswith("TVMBackendAllocWorkspace"):
            return node
        return _memset(node, node.args[2])  # memset returns its pointer
    if kind == "Allocate":
        fill = _fill(node.buffer_var, node.extents, str(node.dtype))
        body = tir.SeqStmt([fill, node.body])
        return tir.Allocate(node.buffer_var, node.dtype, node.extents, node.condition, body)
    statements = []
    for statement in node.seq:  # an allocation is scoped to its sequence, so it must stay in it
        statements.append(statement)
        if kind_of(statement) == "AllocBuffer":
            buffer = statement.buffer
            statements.append(_fill(buffer.data, buffer.ty.shape, str(buffer.ty.dtype)))
    return tir.SeqStmt(statements) if len(statements) > len(node.seq) else node


def _fill(pointer: Any, extents: Any, dtype: str) -> Any:
    element = tvm.DataType(dtype)
    size = tir.const((element.bits + 7) // 8 * element.lanes, "int64")
    for extent in extents:
        size = size * tir.Cast("int64", extent)
    return tir.Evaluate(_memset(pointer, size))


def _memset(pointer: Any, size: Any) -> Any:
    result = pointer.ty if has_tirx() else "handle"
    size = size if dtype_of(size) == "int64" else tir.Cast("int64", size)
    return tir.call_extern(result, "memset", pointer, tir.call_extern("int32", _READ_FILL), size)
