"""What it takes to run a function once, as estimated from its IR."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """Sizes are in bytes. Iterations are a lower bound on those of the innermost loops."""

    parameters: int = 0
    inner_tensors: int = 0  # all of them together
    scratch: int = 0  # of the kernel that allocates most
    result_elements: int = 0  # of the largest tensor that is compared
    node_iterations: tuple[int, ...] = ()  # of each operator and kernel call

    @property
    def iterations(self) -> int:
        """Those of the whole function."""
        return sum(self.node_iterations)
