"""The values of a program that `relaywatch fuzz` is generating. TVM's objects are `Any`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from relaywatch.data.operators import Operator
from relaywatch.data.signature import Dim, Sizes, Type
from relaywatch.data.tensors import Array


@dataclass(frozen=True, eq=False)
class GeneratedTensor:
    """A tensor, and what it holds in one sample run for each choice of the symbolic sizes."""

    expression: Any
    dims: tuple[Dim, ...]
    dtype: str
    samples: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape in the first sample, whose sizes are the largest."""
        return self.samples[0].shape


@dataclass(frozen=True)
class IndexMap:
    """Puts the axes in `order`, and then moves blocks of `factor` from `blocked` to a last axis."""

    order: tuple[int, ...]
    blocked: int | None = None
    factor: int = 1


@dataclass(frozen=True)
class OperatorParameter:
    """A parameter of the Python function that makes a call of an operator."""

    name: str
    is_required: bool
    default: Any = None


@dataclass(frozen=True)
class TypedCall:
    """A call that TVM's type inference accepts. `arguments` are tensors, numbers and tuples."""

    expression: Any
    operator: Operator
    arguments: tuple[Any, ...]
    type: Type


@dataclass(frozen=True)
class FunctionForm:
    """How the calls are put in a function."""

    is_dataflow: bool = True
    keeps_dead_code: bool = False
    nests_outputs: bool = False
    declares_weights: bool = False  # all parameters but the first


@dataclass(frozen=True)
class GeneratedProgram:
    """A module, the operators that it calls, the types of its tensors, and inputs that suit it."""

    module: Any
    operators: tuple[Operator, ...]
    dtypes: frozenset[str]
    inputs: Mapping[str, Array]  # by name
    sizes: Sizes  # of the symbols, in those inputs


@dataclass(frozen=True)
class StockPass:
    """One of TVM's passes, as `--passes` names it. One of `arguments` is chosen for each program.

    `patterns` are the groups of operators that it looks for. The last three fields are what its
    documentation requires: the only element type that it takes, attributes that it does not take,
    and that nothing but `tvm.compile` follows it.
    """

    name: str
    arguments: tuple[str, ...] = ("",)
    patterns: tuple[str, ...] = ()
    chance: float = 0.5
    only_dtype: str | None = None
    not_with: Mapping[str, object] = field(default_factory=dict)
    is_last: bool = False
