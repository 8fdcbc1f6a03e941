"""Describes what a flat kernel does, in a way that ignores how its index arithmetic is written.

Two kernels with the same normal form make the same loads, computations and stores in the same
order, so they can share their results. Most TIR passes change nothing else. No TVM analysis is
used, and a kernel that has any construct not handled here has no normal form.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from relaywatch.ir.compat.features import has_buffer_variables, has_flat_allocations
from relaywatch.ir.tir.analysis.index_form import ALWAYS, NEVER, Condition, Index
from relaywatch.ir.tir.nodes import (
    LOADS,
    attribute,
    buffer_of,
    buffer_type,
    buffer_variable,
    dtype_of,
    identity,
    kind_of,
    parameter_buffers,
)

_Form: TypeAlias = Index | Condition | str
_LIMITS = {"int32": 1 << 31, "int64": 1 << 63}
_BINARY = (
    *("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max"),
    *("EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or"),
)
_OPERANDS = {
    **dict.fromkeys(_BINARY, ("a", "b")),
    "Not": ("a",),
    "Cast": ("value",),
    "Broadcast": ("value",),
    "Select": ("condition", "true_value", "false_value"),
}
_ACCESS = re.compile(r"\bm(\d+)<")
_STORE = re.compile(r"^m(\d+)<", re.MULTILINE)
_ACCUMULATION = re.compile(r"^(m\d+<(\w+)>\[[^\[\]]*\]) = \2:Add<\2>\(\2:\1,", re.MULTILINE)
_LONGEST_CALL = 3  # arithmetic has few operands; the rest may take pointers or names
_IGNORED_ATTRIBUTES = ("pragma_auto_unroll_max_step", "pragma_unroll_explicit")


class _NoNormalForm(Exception):
    pass


@dataclass(frozen=True)
class NormalForm:
    """A kernel's normal form.

    `outputs` are the parameters that are written, and are read only to add to an element.
    """

    text: str
    outputs: frozenset[int]
    out_of_bounds_write: str | None = None  # a store that is sure to miss its scratch memory
    scalar_stores: int = field(default=0, compare=False)  # in one call, at most


def normal_form(function: Any) -> NormalForm | None:
    """Return the normal form of a flat PrimFunc, or None if it has none."""
    try:
        writer = _Writer(function)
        text = writer.text()
    except _NoNormalForm:
        return None
    written = set(_STORE.findall(text))
    read = set(_ACCESS.findall(_STORE.sub("", _ACCUMULATION.sub("", text))))
    places = (int(number) - 1 for number in written - read)
    outputs = frozenset(place for place in places if place < len(function.params))
    return NormalForm(text, outputs, writer.out_of_bounds_write, writer.scalar_stores)


class _Writer:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._values: dict[int, _Form] = {}
        self._memories: dict[int, str] = {}
        self._lines: list[str] = []
        self._count = 0
        self._scratch: dict[tuple[str, str], int] = {}  # elements, by name and type
        self._open_branches = 0  # the branches, and loops of varying length, that are open
        self._trips = 1  # of the loops that are open
        self.out_of_bounds_write: str | None = None
        self.scalar_stores = 0

    def text(self) -> str:
        for key in ("tirx.noalias", "tir.noalias"):
            self._lines.append(str(attribute(self._function, key)))
        for buffer in parameter_buffers(self._function):
            if buffer is None:
                raise _NoNormalForm
            kind = buffer_type(buffer)
            self._declare(buffer_variable(buffer), "take", kind.dtype, kind.shape)
        self._scoped(self._function.body, 0)
        return "\n".join(self._lines)

    def _declare(self, owner: Any, verb: str, dtype: Any, shape: Any) -> None:
        name = self._memories[identity(owner)] = self._fresh("m")
        self._lines.append(f"{verb} {name} {dtype} {[str(self._index(dim)) for dim in shape]}")

        if verb == "allocate":
            self._scratch[name, str(dtype)] = math.prod(self._index(dim).high for dim in shape)

    def _store(self, store: Any) -> None:
        self._lines.append(f"{self._place(store)} = {self._typed(store.value)}")
        index, buffer = self._form(store.indices[0]), store.buffer
        self.scalar_stores += self._trips * (kind_of(store.indices[0]) != "Ramp")
        size = self._scratch.get((self._memory_of(buffer), str(buffer_type(buffer).dtype)))
        if size is None or self._open_branches or not isinstance(index, Index):
            return
        is_reached = all(atom.name.isidentifier() for atom, _ in index.terms)
        if is_reached and not 0 <= index.low <= index.high < size:
            element = index.low if index.low < 0 else index.high
            place = f"element {element} of {buffer.name}, which has {size}"
            self.out_of_bounds_write = f"writes out of bounds: {place}"

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _scoped(self, body: Any, depth: int, bound: dict[int, _Form] | None = None) -> None:
        """Write a statement in a scope of its own, so that a name used out of scope is noticed."""
        outer = self._values, self._memories
        self._values, self._memories = {**outer[0], **(bound or {})}, dict(outer[1])
        self._statement(body, depth)
        self._values, self._memories = outer

    def _statement(self, node: Any, depth: int) -> None:
        kind = kind_of(node)
        if kind == "SeqStmt":
            for member in node.seq:
                self._statement(member, depth)
        elif kind == "For":
            self._loop(node, depth)
        elif kind == "BufferStore":
            self._store(node)
        elif kind == "IfThenElse":
            self._branch(node, depth)
        elif kind in ("Bind", "LetStmt"):
            self._bind(node, depth)
        elif kind in ("AllocBuffer", "Allocate", "DeclBuffer"):
            self._memory(node, depth)
        elif kind == "AttrStmt" and str(node.attr_key) in _IGNORED_ATTRIBUTES:
            self._scoped(node.body, depth)
        elif kind != "Evaluate" or kind_of(node.value) != "IntImm":
            raise _NoNormalForm

    def _loop(self, loop: Any, depth: int) -> None:
        start, extent = self._index(loop.min), self._index(loop.extent)
        if int(loop.kind) or getattr(loop, "step", None) is not None or extent.high < 1:
            raise _NoNormalForm
        self._fitting(start + extent, dtype_of(loop.loop_var))
        counter = Index.variable(f"i{depth}", 0, extent.high - 1)
        bound: dict[int, _Form] = {identity(loop.loop_var): start + counter}
        if extent == Index(1):
            return self._scoped(loop.body, depth, bound)
        self._lines.append(f"for {extent}")
        self._open_branches += bool(extent.terms)
        self._trips *= extent.high
        self._scoped(loop.body, depth + 1, bound)
        self._trips //= extent.high
        self._open_branches -= bool(extent.terms)
        return self._lines.append("end")

    def _branch(self, node: Any, depth: int) -> None:
        condition = self._form(node.condition)
        if condition == ALWAYS and node.else_case is None:
            return self._scoped(node.then_case, depth)
        self._lines.append(f"if {self._typed(node.condition)}")
        self._open_branches += 1
        for case, end in ((node.then_case, "else"), (node.else_case, "end")):
            if case is not None:
                self._scoped(case, depth)
            self._lines.append(end)
        self._open_branches -= 1
        return None

    def _bind(self, node: Any, depth: int) -> None:
        value = self._form(node.value)
        if dtype_of(node.var) != dtype_of(node.value):
            raise _NoNormalForm
        if isinstance(value, str):  # it may read memory, or trap, so it keeps its place
            self._lines.append(f"{(name := self._fresh('v'))} = {value}")
            value = name
        if kind_of(node) == "Bind":
            self._values[identity(node.var)] = value
        else:
            self._scoped(node.body, depth, {identity(node.var): value})

    def _memory(self, node: Any, depth: int) -> None:
        kind = kind_of(node)
        if kind == "Allocate":
            if self._form(node.condition) != ALWAYS:
                raise _NoNormalForm
            self._declare(node.buffer_var, "allocate", node.dtype, node.extents)
        elif kind == "AllocBuffer":
            self._declare(node.buffer, "allocate", node.buffer.ty.dtype, node.buffer.ty.shape)
        elif has_buffer_variables():
            pointer: Any = getattr(node, "data", None)
            if kind_of(pointer) != "Call" or not str(pointer.op.name).endswith("buffer_data"):
                raise _NoNormalForm
            self._memories[identity(node.buffer)] = self._memory_of(pointer.args[0])
        if not has_flat_allocations():
            self._scoped(node.body, depth)

    def _memory_of(self, buffer: Any) -> str:
        kind = buffer_type(buffer)
        name = self._memories.get(identity(buffer_variable(buffer)))
        if name is None or len(kind.strides) or self._index(kind.elem_offset) != Index():
            raise _NoNormalForm
        return name

    def _place(self, access: Any) -> str:
        buffer, indices = buffer_of(access), list(access.indices)
        if len(indices) != 1 or getattr(access, "predicate", None) is not None:
            raise _NoNormalForm
        index = self._form(indices[0])
        return f"{self._memory_of(buffer)}<{buffer_type(buffer).dtype}>[{index}]"

    def _index(self, expr: Any) -> Index:
        form = self._form(expr)
        if not isinstance(form, Index):
            raise _NoNormalForm
        return form

    def _typed(self, expr: Any) -> str:
        return f"{dtype_of(expr)}:{self._form(expr)}"

    def _fitting(self, index: Index, dtype: str) -> Index:
        if not -_LIMITS.get(dtype, 0) <= index.low <= index.high < _LIMITS.get(dtype, 0):
            raise _NoNormalForm  # it may wrap, as narrowing a type too far would make it
        return index

    def _form(self, expr: Any) -> _Form:
        kind = kind_of(expr)
        if kind in ("Var", "SizeVar") and identity(expr) in self._values:
            return self._values[identity(expr)]
        if kind in LOADS:
            return self._place(expr)
        if kind in ("IntImm", "FloatImm"):
            return _literal(expr)
        if kind == "Ramp":
            base, stride = self._index(expr.base), self._index(expr.stride)
            self._fitting(base + stride * (int(expr.lanes) - 1), dtype_of(expr.base))
            return f"ramp({base},{stride},{int(expr.lanes)})"
        if kind == "Call" and kind_of(expr.op) == "Op" and 0 < len(expr.args) <= _LONGEST_CALL:
            name, operands = str(expr.op.name), list(expr.args)
            if getattr(expr, "attrs", None) is not None:
                raise _NoNormalForm
        elif kind in _OPERANDS:
            name, operands = kind, [getattr(expr, side) for side in _OPERANDS[kind]]
        else:
            raise _NoNormalForm
        forms, dtype = [self._form(operand) for operand in operands], dtype_of(expr)
        if name.endswith(".if_then_else") and forms[0] == ALWAYS:
            return forms[1]
        result = _computed(name, forms, dtype)
        if result is not None:
            return self._fitting(result, dtype) if isinstance(result, Index) else result
        typed = (f"{dtype_of(item)}:{form}" for item, form in zip(operands, forms, strict=True))
        return f"{name}<{dtype}>({','.join(typed)})"


def _literal(expr: Any) -> _Form:
    dtype, value = dtype_of(expr), expr.value
    if dtype in _LIMITS:
        return Index(int(value))
    if dtype == "bool":
        return ALWAYS if value else NEVER
    return f"{dtype}({value!r})"


def _computed(name: str, forms: list[_Form], dtype: str) -> Index | Condition | None:
    a, b = forms[0], forms[-1]
    if name == "And" and isinstance(a, Condition) and isinstance(b, Condition):
        return a & b
    if not (isinstance(a, Index) and isinstance(b, Index)):
        return None
    if name in ("LE", "LT", "GE", "GT"):
        margin = b - a if name[0] == "L" else a - b
        return Condition.not_negative(margin - Index(1) if name[1] == "T" else margin)
    if name == "EQ":
        return Condition.zero(a - b)
    if name in ("Add", "Sub"):
        return a + b if name == "Add" else a - b
    if name == "Cast" and dtype in _LIMITS:
        return a
    if name == "Mul" and not (a.terms and b.terms):
        return b * a.constant if b.terms else a * b.constant
    is_floored = name in ("FloorDiv", "FloorMod") or (name in ("Div", "Mod") and a.low >= 0)
    if is_floored and not b.terms and b.constant > 0:
        return a // b.constant if name.endswith("Div") else a % b.constant
    return None
