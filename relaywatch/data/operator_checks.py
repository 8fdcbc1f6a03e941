"""What a run found by comparing TVM's lowering of its operators with their definitions."""

from __future__ import annotations

from dataclasses import dataclass

from relaywatch.data.graph import Site
from relaywatch.data.operators import Operator
from relaywatch.data.tensors import Tensor
from relaywatch.results import OutputFigures


@dataclass(frozen=True)
class WrongLowering:
    """One call of an operator for which TVM's lowering gave `got`, and the definition did not."""

    operator: Operator
    site: Site
    call: int  # of the entry function
    got: Tensor
    figures: OutputFigures


@dataclass(frozen=True)
class OperatorChecks:
    """The operators of a run, by name. One that is wrong or failed ran by its definition."""

    seen: frozenset[str] = frozenset()
    compared: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()  # its kernel cannot be built, or writes out of bounds
    wrong: tuple[WrongLowering, ...] = ()

    @property
    def replaced(self) -> frozenset[str]:
        """The operators that every other run must check too, to give the same results."""
        return self.failed | {each.operator.name for each in self.wrong}
