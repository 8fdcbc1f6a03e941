"""A module at one moment, in a form that can be saved and sent to a worker."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

from relaywatch.data.tensors import Blob, Tensor

SYNC_SCOPES = ("shared", "shared.dyn", "warp")
_THREAD_TAG = re.compile(rb'Idx\.[xyz]"')


def sync_mark(scope: str) -> str:
    """Return what `Kernel.lowered_by` holds once a scope of memory has had its barriers placed."""
    return f"ThreadSync({scope})"


class Engine(Enum):
    """How a kernel is executed."""

    MINIMAL = "minimal"  # only the lowering that it still lacks, for this machine
    ASSERTING = "asserting"  # the same, with the checks of its arguments, which are slow to build
    INTERPRETER = "interpreter"  # NumPy, with no TVM pass at all
    CODEGEN = "codegen"  # as it is, with the user's target


@dataclass(frozen=True)
class Kernel:
    """A PrimFunc and the PrimFuncs that it calls, as TVM's JSON."""

    source: Blob
    engine: Engine = Engine.MINIMAL
    lowered_by: frozenset[str] = frozenset()  # the passes that have run, if it is for a GPU
    # Its last version with no threads. A whole function runs that if this one cannot be run, so
    # that the graph and the other kernels are still checked.
    unscheduled: Kernel | None = field(default=None, compare=False, repr=False)

    @cached_property
    def has_threads(self) -> bool:
        """Whether it, or a kernel that it launches, is bound to a GPU's threads."""
        return _THREAD_TAG.search(self.source.data.data) is not None

    @property
    def synced_scopes(self) -> frozenset[str]:
        """The scopes of memory whose barriers have been placed, or else never will be."""
        is_final = self.engine is Engine.CODEGEN
        return frozenset(s for s in SYNC_SCOPES if is_final or sync_mark(s) in self.lowered_by)

    def run_by(self, engine: Engine) -> Kernel:
        """Return the kernel with another engine. That of a `codegen` step is never replaced."""
        return self if self.engine is Engine.CODEGEN else replace(self, engine=engine)


@dataclass(frozen=True)
class GraphSource:
    """All graph-level functions as TVM's JSON, with a marker in place of each weight.

    Two with the same `identity` are the same program, even if their texts differ.
    """

    dialect: str
    source: Blob
    weights: tuple[Tensor, ...] = ()
    identity: int | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Snapshot:
    """A module's graph-level functions, if it has any, and its kernels by name."""

    graph: GraphSource | None
    kernels: Mapping[str, Kernel]

    def with_kernels(self, kernels: Mapping[str, Kernel]) -> Snapshot:
        """Return the snapshot with these kernels added or replaced."""
        return replace(self, kernels={**self.kernels, **kernels})

    def kernels_changed_since(self, earlier: Snapshot) -> list[str]:
        """Return the names of the kernels that are new, or differ from `earlier`'s."""
        return [name for name, new in self.kernels.items() if earlier.kernels.get(name) != new]
