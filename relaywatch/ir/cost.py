"""Estimates the memory and the work that a function needs, without running it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import tvm

from relaywatch.data.cost import Cost
from relaywatch.data.graph import Graph, Node, fan_in, plain_op_name
from relaywatch.data.signature import Dim, Type, size_of
from relaywatch.data.snapshot import Kernel
from relaywatch.ir.compat.features import has_loop_steps
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import BLOCKS, buffer_type, kind_of, parameter_buffers, to_dim

_Sizes = Mapping[str, int]


def cost_of(graph: Graph, kernels: Mapping[str, Kernel], sizes: _Sizes) -> Cost:
    """Return the cost of one call. A size that is known only at run time counts as 1."""
    parameters = inner = scratch = 0
    iterations = []
    for node in graph.nodes:
        size = sum(_bytes(leaf.dtype, leaf.dims or (), sizes) for leaf in _tensors(node.type))
        operands = [leaf for at in node.inputs for leaf in _tensors(graph.nodes[at].type)]
        if node.kind == "parameter":
            parameters += size
        elif node.kind == "kernel" and node.op in kernels:
            walk = _KernelWalk(kernels[node.op], [*operands, *_tensors(node.type)], sizes)
            inner, scratch = inner + size, max(scratch, walk.scratch)
            iterations.append(walk.iterations)
        elif node.kind == "operator":
            inner += size
            iterations.append(_operator_iterations(node, operands, sizes))
    written = (n.inputs[at] for n in graph.nodes for at in n.writes if at < len(n.inputs))
    compared = (*graph.outputs, *(at for at in written if graph.nodes[at].kind == "parameter"))
    results = (leaf for at in compared for leaf in _tensors(graph.nodes[at].type))
    largest = max((math.prod(_shape(leaf.dims or (), sizes)) for leaf in results), default=0)
    return Cost(parameters, inner, scratch, largest, tuple(iterations))


def _operator_iterations(node: Node, operands: Sequence[Type], sizes: _Sizes) -> int:
    shapes = [_shape(operand.dims or (), sizes) for operand in operands]
    elements = sum(math.prod(_shape(leaf.dims or (), sizes)) for leaf in _tensors(node.type))
    if len(shapes) < 2 or len(shapes[1]) < 2:
        return elements
    if plain_op_name(node.op).startswith("attention"):
        return elements * shapes[1][1]  # the number of keys
    return elements * (fan_in(node, shapes[0], shapes[1]) or 1)


class _KernelWalk:
    """Counts a kernel's iterations, and the bytes that it allocates, for these arguments."""

    def __init__(self, kernel: Kernel, arguments: Sequence[Type], sizes: _Sizes) -> None:
        function, self._sizes, self.scratch = load(kernel).function, dict(sizes), 0
        buffers = (buffer for buffer in parameter_buffers(function) if buffer is not None)
        for buffer, argument in zip(buffers, arguments, strict=False):
            dims, shape = map(to_dim, buffer_type(buffer).shape), _shape(argument.dims or (), sizes)
            self._sizes |= {d: n for d, n in zip(dims, shape, strict=False) if isinstance(d, str)}
        self.iterations = self._count(function.body)

    def _count(self, statement: Any) -> int:
        kind = kind_of(statement)
        if kind == "SeqStmt":
            return sum(map(self._count, statement.seq))
        if kind == "For":
            (extent,) = _shape([to_dim(statement.extent)], self._sizes)
            has_step = has_loop_steps() and statement.step is not None
            return (1 if has_step else extent) * max(1, self._count(statement.body))
        if kind == "IfThenElse":
            cases = (statement.then_case, statement.else_case)
            return min(0 if case is None else self._count(case) for case in cases)
        if kind.endswith("BlockRealize"):
            return self._count(statement.block)
        if kind == "Allocate":
            self._allocate(statement.dtype, statement.extents)
        elif kind == "BufferRealize":
            self._allocate(statement.buffer.dtype, [bound.extent for bound in statement.bounds])
        elif kind == "AllocBuffer" or kind in BLOCKS:
            for buffer in statement.alloc_buffers if kind in BLOCKS else [statement.buffer]:
                self._allocate(buffer_type(buffer).dtype, buffer_type(buffer).shape)
        elif kind == "BufferStore":
            return 1
        body = getattr(statement, "body", None)
        return 0 if body is None else self._count(body)

    def _allocate(self, dtype: Any, extents: Any) -> None:
        self.scratch += _bytes(str(dtype), list(map(to_dim, extents)), self._sizes)


def _tensors(kind: Type) -> Iterator[Type]:
    return (leaf for leaf in kind.leaves() if leaf.kind == "tensor")


def _shape(dims: Sequence[Dim], sizes: _Sizes) -> list[int]:
    shape = [1] * len(dims)
    for axis, dim in enumerate(dims):
        with suppress(KeyError, ZeroDivisionError):
            shape[axis] = max(0, size_of(dim, sizes))
    return shape


def _bytes(dtype: str, dims: Sequence[Dim], sizes: _Sizes) -> int:
    element = tvm.DataType(dtype or "float32")
    return math.prod(_shape(dims, sizes)) * int((element.bits * element.lanes + 7) // 8)
