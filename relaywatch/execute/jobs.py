"""What a worker can be asked, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

from relaywatch.data.graph import Event
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import Tensor, Value

# Uninitialised memory is NaN in one call and a large number in the other, since `max` swallows the
# first and overwrites nothing with the second.
FILLS = (0xFF, 0x4B)


def other_fill(fill: int) -> int:
    return FILLS[1 - FILLS.index(fill)]


@dataclass(frozen=True)
class Variation:
    wide: bool = False  # compute in float64
    nudge: int = 0  # move the floats by a rounding error; n and -n move them opposite ways
    fresh: bool = False  # use no cached result


@dataclass(frozen=True)
class Call:
    arguments: tuple[Value, ...]
    fill: int


@dataclass(frozen=True)
class KernelCall:
    """`places` gives each tensor a group and a byte offset. A group's tensors share memory."""

    arguments: tuple[Value, ...]
    places: tuple[tuple[int, int] | None, ...]
    fill: int

    @property
    def is_small(self) -> bool:
        """Small enough for the interpreter."""
        return sum(item.size for item in self.arguments if isinstance(item, Tensor)) <= 4096


@dataclass(frozen=True)
class Describe:
    snapshot: Snapshot


@dataclass(frozen=True)
class Description:
    """A kernel has a signature here only if the snapshot has no graph, and it is not packed."""

    signatures: Mapping[str, Signature]
    flaw: str | None = None


@dataclass(frozen=True)
class FindLowered:
    """Which kernels have nothing left but code generation? The answer is a set of names."""

    kernels: Mapping[str, Kernel]


@dataclass(frozen=True)
class Generate:
    """Build a lowered kernel for the user's target, without running it. The answer is None."""

    name: str
    kernel: Kernel


@dataclass(frozen=True)
class Outline:
    """The answer is a `Graph`."""

    snapshot: Snapshot
    entry: str


@dataclass(frozen=True)
class Print:
    """The answer is the IR as text."""

    part: GraphSource | Kernel


@dataclass(frozen=True)
class RunProgram:
    """The calls share one private copy of the weights."""

    snapshot: Snapshot
    entry: str
    calls: tuple[Call, ...]
    variation: Variation = Variation()
    traced: bool = False
    record_kernel_calls: bool = False


@dataclass(frozen=True)
class RunKernel:
    name: str
    kernel: Kernel
    calls: tuple[KernelCall, ...]
    variation: Variation = Variation()


@dataclass(frozen=True)
class CallResult:
    outputs: tuple[Tensor, ...]
    arguments: tuple[Tensor | None, ...]  # each tensor argument, as the call left it
    events: tuple[Event, ...] = ()
    kernel_calls: tuple[tuple[str, KernelCall], ...] = ()
    opaque_outputs: int = 0


@dataclass(frozen=True)
class Run:
    calls: tuple[CallResult, ...]
    seconds: float  # what the kernels take without a cache
    narrowest: str | None  # the least precise float type that a result was rounded to
    constants: frozenset[tuple[str, str]]  # the float ones, by type and content
    widened_kernels: int = 0
    narrow_kernels: int = 0  # those that could not be widened


class Trouble(Enum):
    UNSUPPORTED = "unsupported"
    CANNOT_RUN_HERE = "cannot run here"
    NOT_BUILT = "not built"
    ILL_FORMED = "ill-formed"
    DIED = "died"  # of an exception or a signal, while running
    OUT_OF_BOUNDS = "out of bounds"
    TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Failure:
    trouble: Trouble
    reason: str
    kernel: str | None = None


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


@dataclass(frozen=True)
class Begin:
    """A new check starts: forget the last one's tensors."""

    user_functions: frozenset[str]


Job: TypeAlias = Describe | FindLowered | Generate | Outline | Print | RunProgram | RunKernel | Begin


@dataclass(frozen=True)
class Activity:
    """Sent before anything that can kill a worker, so that its death can be told apart."""

    is_running: bool
    kernel: str | None = None


@dataclass(frozen=True)
class Callback:
    """Asks the user's process to call a function that is registered only there."""

    name: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class CallbackResult:
    returned: Any = None
    arguments: tuple[Any, ...] = ()
    error: str | None = None
    was_called: bool = False


@dataclass(frozen=True)
class Answer:
    value: Any
