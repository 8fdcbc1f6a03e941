"""What `Report.reduce` gives."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Reduction:
    """A reduced failure, and the files that were written for it.

    Each pair is before and after. `operators` is None where there is no graph to count.
    """

    pass_name: str
    reproduces: bool  # whether `script` failed as it should, in a fresh process
    script: Path | None
    issue: Path
    passes: tuple[str, ...] = ()  # what the script applies, as Python
    operators: tuple[int, int] | None = None
    ops: tuple[str, ...] = ()  # those that are left
    kernel: str | None = None
    elements: tuple[int, int] = (0, 0)  # of all inputs and constants
    shapes: tuple[tuple[int, ...], ...] = ()  # of the inputs that are left
    needs: tuple[str, ...] = ()  # such as "fails at batch 2, not at 1"
    flaky: str | None = None  # such as "it failed in 3 of 8 replays"
    has_real_values: bool = False
    stopped_early: bool = False
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    calls: tuple[int, int] | None = None  # of the module's functions, if the failure had state
    called: tuple[str, ...] = ()  # the functions that the script calls in turn, if it needs several
    standalone_script: Path | None = None  # with a copy of the pass, if `script` imports it
