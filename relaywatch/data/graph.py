"""Dataflow, whatever the IR: as written (`Graph`) and as it ran (`Event`)."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from relaywatch.data.signature import Type
from relaywatch.data.tensors import Tensor, Value


@dataclass(frozen=True)
class ValueConstraint:
    """What a tensor's values must be, for an operator that uses it to be defined and tested."""

    below: int | None = None  # an index into this many elements
    positive: bool = False
    fan_in: int | None = None  # a weight, of which this many are summed into each result

    def __or__(self, other: ValueConstraint) -> ValueConstraint:
        bounds = [bound for bound in (self.below, other.below) if bound is not None]
        positive = self.positive or other.positive
        return ValueConstraint(min(bounds, default=None), positive, self.fan_in or other.fan_in)


@dataclass(frozen=True)
class Node:
    """One value in a graph. `inputs` index earlier nodes.

    `group` is the function that the node was inlined from.
    """

    kind: Literal["parameter", "constant", "operator", "kernel", "tuple", "item"]
    name: str
    op: str
    type: Type
    inputs: tuple[int, ...] = ()
    attrs: Mapping[str, object] = field(default_factory=dict)
    value: Value = None
    group: str | None = None
    constraints: tuple[ValueConstraint, ...] = ()  # of a kernel's inputs, from its loops
    call: int | None = None  # tells apart the calls of `group`
    writes: tuple[int, ...] = ()  # the inputs, by position, that a kernel is known to write to
    layer: str | None = None  # of the model, if its importer recorded one


@dataclass(frozen=True)
class Graph:
    """A function's nodes in the order of execution. Its parameters come first."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Site:
    """A place in a snapshot that computes a value. Its names are those of the printed IR."""

    name: str
    op: str
    arguments: tuple[str, ...] = ()
    kernel: str | None = None
    layout: str | None = None
    within: str | None = None  # the called function that holds it, or the model's layer

    @property
    def expression(self) -> str:
        """The site as a call, such as `add(lv, bias)` or `add(lv, bias) in fused_add_relu`."""
        call = f"{self.op.removeprefix('relax.')}({', '.join(self.arguments)})"
        return f"{call} in {self.within}" if self.within else call


@dataclass(frozen=True)
class Event:
    """One execution of a site, with the tensors that it read and produced."""

    site: Site
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


_SYNONYMS = {"permute_dims": "transpose", "concat": "concatenate", "astype": "cast"}


def plain_op_name(op: str) -> str:
    """Return one name for an operator and the kernel made from it: `conv2d` for `conv2d3`."""
    name = re.sub(r"(_?\d+|_inplace)+$", "", op.rpartition(".")[2]).removeprefix("tir_")
    return _SYNONYMS.get(name, name)


def fan_in(node: Node, data: Sequence[int], weight: Sequence[int]) -> int | None:
    """Return how many products a matmul or a convolution sums into each result, or else None."""
    op = plain_op_name(node.op)
    if op in ("matmul", "dense", "batch_matmul", "linear") and data:
        return data[-1]
    if "conv" in op:
        layout = str(node.attrs.get("kernel_layout") or "O")
        outputs = weight[layout.index("O")] if "O" in layout[: len(weight)] else weight[0]
        return math.prod(weight) // max(outputs, 1)
    return None
