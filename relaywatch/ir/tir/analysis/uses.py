"""Finds how a kernel uses its parameters: which it writes, and what their values must be."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, Literal

from relaywatch.data.graph import ValueConstraint
from relaywatch.data.signature import Parameter, Signature, Type
from relaywatch.ir.compat.features import has_buffer_variables
from relaywatch.ir.tir.nodes import (
    BLOCKS,
    LOADS,
    attribute,
    buffer_of,
    buffer_type,
    buffer_variable,
    dtype_of,
    identity,
    kind_of,
    parameter_buffers,
    post_order,
    to_dim,
)

_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
_POSITIVE_DOMAIN = ("log", "log2", "log10", "sqrt", "rsqrt", "pow")
_SHIFTS = ("shift_left", "shift_right")
_REDUCTION_AXIS = 2


class ParameterUses:
    """Analyses the parameters of a PrimFunc that has not been packed."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._buffers = parameter_buffers(function)
        self._nodes = post_order(function.body)
        self._owner = {_key(b): i for i, b in enumerate(self._buffers) if b is not None}
        self._bound: dict[int, Any] = {}
        for node in self._nodes:
            self._note_binding(node)

    def _note_binding(self, node: Any) -> None:
        kind = kind_of(node)
        if kind in ("Bind", "LetStmt", "Let"):
            self._bound[identity(node.var)] = node.value
        elif kind == "DeclBuffer" and has_buffer_variables():
            for source in post_order(node.data):
                if identity(source) in self._owner:
                    self._owner[_key(node.buffer)] = self._owner[identity(source)]

    def _parameter(self, access: Any) -> int | None:
        return self._owner.get(_key(buffer_of(access)))

    def _loaded_in(self, expr: Any) -> list[int]:
        """The parameters whose elements `expr` is computed from, left to right."""
        found = []
        for node in post_order(expr):
            if kind_of(node) in LOADS and (index := self._parameter(node)) is not None:
                found.append(index)
            elif kind_of(node) == "Var" and identity(node) in self._bound:
                found += self._loaded_in(self._bound[identity(node)])
        return found

    def accesses(self) -> list[Literal["in", "out", "inout"]]:
        """Return, for each parameter, whether the kernel reads it, writes it or does both."""
        first_was_read: dict[int | None, bool] = {}
        written, declared = set(), set()
        for node in self._nodes:
            kind = kind_of(node)
            if kind == "BufferStore" or kind in LOADS:
                first_was_read.setdefault(self._parameter(node), kind in LOADS)
            if kind == "BufferStore":
                written.add(self._parameter(node))
            elif kind in BLOCKS:
                declared |= {self._parameter(region) for region in node.writes}
                for inner in [] if node.init is None else post_order(node.init):
                    if kind_of(inner) == "BufferStore":  # it runs first, wherever it is listed
                        first_was_read[self._parameter(inner)] = False
        # What is written only through a pointer may be read through it too.
        return [
            ("inout" if first_was_read[index] else "out")
            if index in written
            else ("inout" if index in declared else "in")
            for index in range(len(self._buffers))
        ]

    def constraints(self) -> list[ValueConstraint]:
        """Return, for each parameter, the values that suit its use as an index, a divisor, etc."""
        constraints: dict[int, ValueConstraint] = defaultdict(ValueConstraint)
        for node in self._nodes:
            for indices, constraint in self._constraints_of(node):
                for index in indices:
                    constraints[index] |= constraint
        return [constraints[index] for index in range(len(self._buffers))]

    def _constraints_of(self, node: Any) -> list[tuple[list[int], ValueConstraint]]:
        kind = kind_of(node)
        name = str(getattr(node.op, "name", "")).rpartition(".")[2] if kind == "Call" else ""
        if kind == "BufferStore" or kind in LOADS:
            extents = map(to_dim, buffer_type(buffer_of(node)).shape)
            return [
                (
                    self._loaded_in(index),
                    ValueConstraint(below=extent if isinstance(extent, int) else 2),
                )
                for index, extent in zip(node.indices, extents, strict=False)
                if kind_of(index) not in ("IntImm", "Ramp")
            ]
        if kind in _DIVISIONS:
            return [(self._direct(node.b), ValueConstraint(positive=True))]
        if name in _POSITIVE_DOMAIN:
            return [(self._direct(node.args[0]), ValueConstraint(positive=True))]
        if name in _SHIFTS or kind in ("LShift", "RShift"):
            return [(self._direct(node.args[1] if name else node.b), ValueConstraint(below=7))]
        if kind in BLOCKS:
            return self._weights_of(node)
        return []

    def _direct(self, expr: Any) -> list[int]:
        """Return the parameter that is the whole operand apart from constants, and so sets its
        sign.
        """
        loaded = self._loaded_in(expr)
        has_calls = any(kind_of(node) == "Call" for node in post_order(expr))
        return loaded if len(loaded) == 1 and not has_calls else []

    def _weights_of(self, block: Any) -> list[tuple[list[int], ValueConstraint]]:
        extents = [to_dim(a.dom.extent) for a in block.iter_vars if a.iter_type == _REDUCTION_AXIS]
        if not extents:
            return []
        constraint = ValueConstraint(
            fan_in=math.prod(extent for extent in extents if isinstance(extent, int))
        )
        products = (node for node in post_order(block.body) if kind_of(node) == "Mul")
        return [
            (self._loaded_in(product.b), constraint)
            for product in products
            if "float" in dtype_of(product)
            and self._loaded_in(product.a) != self._loaded_in(product.b)
        ]

    def signature(self, name: str) -> Signature:
        """Return the kernel's signature, under this name."""
        parameters = []
        for variable, buffer, access in zip(
            self._function.params, self._buffers, self.accesses(), strict=True
        ):
            if buffer is not None:
                shaped = buffer_type(buffer)
                kind = Type("tensor", str(shaped.dtype), tuple(map(to_dim, shaped.shape)))
                parameters.append(Parameter(str(buffer.name), kind, access))
            elif dtype_of(variable).startswith(("int", "uint", "float", "bool")):
                kind = Type("scalar", dtype_of(variable), (str(variable.name),))
                parameters.append(Parameter(str(variable.name), kind))
            else:
                parameters.append(Parameter(str(variable.name), Type("opaque")))
        is_public = attribute(self._function, "global_symbol") is not None
        return Signature(name, tuple(parameters), is_public, is_kernel=True)


def _key(buffer: Any) -> int:
    return identity(buffer_variable(buffer))
