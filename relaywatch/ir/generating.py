"""The interfaces through which `relaywatch fuzz` writes programs in a graph-level IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from relaywatch.data.generated import (
    FunctionForm,
    GeneratedTensor,
    OperatorParameter,
    StockPass,
    TypedCall,
)
from relaywatch.data.signature import Dim, Sizes
from relaywatch.data.tensors import Array


class GraphWriter(Protocol):
    """Collects the calls of one function."""

    def parameter(self, name: str, dims: Sequence[Dim], dtype: str) -> Any:
        """Return a new parameter. The function takes it only if it is used."""

    def constant(self, values: Array) -> Any:
        """Return a constant."""

    def typed(self, operator: str, arguments: Mapping[str, Any]) -> TypedCall | None:
        """Return a call that is not yet part of the function, or None if TVM refuses it."""

    def bind(self, call: TypedCall, *, in_callee: bool) -> list[Any]:
        """Add a call, or one of a private function that makes it. Return its tensors."""

    def through_tuple(self, tensors: Sequence[GeneratedTensor], index: int) -> Any:
        """Put the tensors in a tuple, and return the one at `index` as it is taken out again."""

    def finish(self, outputs: Sequence[Any], form: FunctionForm) -> Any:
        """Return the module, whose `main` gives `outputs`."""


class Generator(Protocol):
    """What `relaywatch fuzz` needs of an IR. Operators have their short names."""

    @property
    def stages(self) -> Sequence[Sequence[StockPass]]:
        """TVM's passes. Those of one stage may come in any order, after those of earlier ones."""

    def operators(self) -> dict[str, tuple[OperatorParameter, ...]]:
        """Return the parameters of each operator that has a definition."""

    def writer(self) -> GraphWriter:
        """Return a writer for a new program."""

    def rewritten(self, before: Any, after: Any) -> tuple[set[str], set[str]]:
        """Return the operators whose calls a pass replaced or removed, and those that it added."""

    def results(self, module: Any, inputs: Mapping[str, Array], sizes: Sizes) -> list[Array]:
        """Return what the definitions give for `main`. Raises `NoDefinition`."""

    def legalized(self, module: Any) -> Any:
        """Return the module with a kernel for each operator, ready to be fused."""

    def as_kernel(self, module: Any) -> Any:
        """Return a module of the largest kernel that fusion makes of this one, as `main`."""
