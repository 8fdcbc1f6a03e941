"""What a worker can be asked, and what it answers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeAlias

from relaywatch.data.device import Device, Remote
from relaywatch.data.dtypes import is_float
from relaywatch.data.graph import Event
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import Blob, Tensor, Value
from relaywatch.execute.store import CachePlace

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
    attempt: int = 0  # tells apart fresh runs that are otherwise the same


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
    def elements(self) -> int:
        return sum(item.size for item in self.arguments if isinstance(item, Tensor))

    @property
    def is_small(self) -> bool:
        """Small enough for the interpreter."""
        return self.elements <= 4096

    @property
    def is_heavy(self) -> bool:
        return self.elements > 8192

    @property
    def has_only_floats(self) -> bool:
        return all(is_float(item.dtype) for item in self.arguments if isinstance(item, Tensor))


@dataclass(frozen=True)
class KernelResult:
    """`written` has the new content of each argument that changed: in float64, if widened."""

    written: tuple[Tensor | None, ...]
    returned: Any
    seconds: float
    is_widened: bool = False

    @property
    def size(self) -> int:
        return sum(tensor.blob.data.size for tensor in self.written if tensor is not None)


@dataclass(frozen=True)
class FindDevice:
    """The answer is why the device cannot be used, or None."""

    device: Device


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
    thinned_above: float = math.inf  # seconds; a slower run records one call of each kind
    device: Device | None = None


@dataclass(frozen=True)
class RunKernel:
    name: str
    kernel: Kernel
    calls: tuple[KernelCall, ...]
    variation: Variation = Variation()
    device: Device | None = None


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
    calls_out: bool = False  # to code that is not in the snapshot, and may not repeat itself


class Trouble(Enum):
    UNSUPPORTED = "unsupported"
    CANNOT_RUN_HERE = "cannot run here"
    NOT_BUILT = "not built"
    ILL_FORMED = "ill-formed"
    DIED = "died"  # of an exception or a signal, while running
    DEVICE_FAULT = "device fault"
    DISCONNECTED = "disconnected"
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


def one_of_each_kind(calls: Iterable[tuple[str, KernelCall]]) -> list[tuple[str, KernelCall]]:
    """Of large calls on floats, the last for each set of shapes: they take the same paths.

    That one has the fill that `max` cannot swallow.
    """
    kinds: dict[Hashable, tuple[str, KernelCall]] = {}
    for name, call in calls:
        shapes = tuple(getattr(argument, "shape", argument) for argument in call.arguments)
        is_like_others = call.is_heavy and call.has_only_floats
        kinds[name, (shapes, call.places) if is_like_others else call] = name, call
    return list(kinds.values())


@dataclass(frozen=True)
class End:
    """The check is over: forget its tensors. There is no answer."""


@dataclass(frozen=True)
class Settings:
    """For the jobs that follow. There is no answer."""

    user_functions: frozenset[str] = frozenset()
    cache: CachePlace | None = None
    cached_bytes: int = 300_000_000


@dataclass(frozen=True)
class Activity:
    """Sent before anything that can kill a worker, so that its death can be told apart."""

    is_running: bool
    kernel: str | None = None
    grace: float = 0.0  # seconds that do not count as running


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
class RemoteLaunch:
    """Asks for a kernel to be run on the remote device. A `KernelResult` comes back."""

    name: str
    library: Blob
    suffix: str
    symbol: str
    memory: str
    index: int
    call: KernelCall


@dataclass(frozen=True)
class OverLink:
    """For the worker that holds the link."""

    remote: Remote
    request: FindDevice | RemoteLaunch
    seconds: float


_Question: TypeAlias = Describe | FindDevice | FindLowered | Generate | Outline | Print
Job: TypeAlias = _Question | RunProgram | RunKernel | OverLink


def is_repeatable(job: Job) -> bool:
    """Whether the answer follows from the job alone, so that it can be kept for later runs."""
    if isinstance(job, RunProgram | RunKernel):
        return job.device is None and not job.variation.fresh
    return isinstance(job, Describe | FindLowered | Outline | Print)


class UsersProcess(Protocol):
    """As a worker sees it."""

    def tell(self, activity: Activity) -> None: ...

    def ask(self, request: Callback | RemoteLaunch) -> Any: ...


@dataclass(frozen=True)
class Answer:
    value: Any
