"""What a check covered, which is all that its verdict speaks of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from relaywatch.results._enum import OpenEnum
from relaywatch.results.causes import SkipCode

REFERENCE = "the reference"  # in `compared_with`, for one that the user gave


class InputSource(OpenEnum):
    """Where the value of a parameter came from."""

    GIVEN = "given"
    MODULE = "module"  # it is attached to the module, or a pass binds it
    GENERATED = "generated"
    SCRIPT = "script"  # a call that was made while it was watched
    DRIVER = "driver"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class FunctionCoverage:
    """How one public function was run, or why it was not."""

    name: str
    module: int = 0
    skip_code: SkipCode | None = None  # None if it was run
    reason: str | None = None  # for `skip_code`
    calls: int = 0  # with different inputs
    inputs: Mapping[str, InputSource] = field(default_factory=dict)  # by parameter
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by symbol
    compared_with: tuple[str, ...] = ()  # what its original was checked against, outside TVM
    compared_share: float | None = None  # of its results' elements, in that comparison
    operators_compared: tuple[str, ...] = ()  # with their definitions, in at least one call
    operators_not_compared: tuple[str, ...] = ()  # the rest of those in its original
    operators_wrong: tuple[str, ...] = ()  # those that TVM lowers to something else
    searched: int = 0  # the further calls that the search compared
    never_held: tuple[str, ...] = ()  # outcomes of comparisons and clamps that no call reached
    replayed: int = 0  # the real calls that were replayed, which `calls` leaves out
    calls_made: int = 0  # the real calls, replayed or not
    replayed_from: InputSource | None = None


@dataclass(frozen=True)
class Coverage:
    """The functions of all the modules, and the kernels of their last snapshots."""

    functions: tuple[FunctionCoverage, ...] = ()
    kernels_run: tuple[str, ...] = ()
    kernels_not_run: tuple[str, ...] = ()
    kernels_simulated: tuple[str, ...] = ()  # those of `kernels_run` that the GPU simulator ran

    @property
    def functions_run(self) -> tuple[str, ...]:
        """The names of the functions that were run."""
        return tuple(each.name for each in self.functions if each.skip_code is None)

    @property
    def functions_not_run(self) -> tuple[str, ...]:
        """The names of the others."""
        return tuple(each.name for each in self.functions if each.skip_code is not None)

    @property
    def sizes(self) -> dict[str, tuple[int, ...]]:
        """The sizes that were tried for each symbol, over all the functions."""
        tried: dict[str, set[int]] = {}
        for function in self.functions:
            for symbol, sizes in function.sizes.items():
                tried.setdefault(symbol, set()).update(sizes)
        return {symbol: tuple(sorted(sizes)) for symbol, sizes in tried.items()}
