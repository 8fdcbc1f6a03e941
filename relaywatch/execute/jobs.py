"""What a worker can be asked. A `Job[A]` is answered with an `A`, or with a `Failure`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from relaywatch.data.constants import Constants
from relaywatch.data.cost import Cost
from relaywatch.data.device import Device, Remote
from relaywatch.data.execution import (
    PLAIN,
    Call,
    Corrections,
    KernelCall,
    KernelResult,
    Run,
    Variation,
)
from relaywatch.data.graph import Graph
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import Blob, Computed, LazyInputs, Tensor, Value, leaves
from relaywatch.results import WrongStore

A = TypeVar("A")


class Job(Generic[A]):
    """A request to a worker, whose answer has the type `A`."""


@dataclass(frozen=True)
class FindDevice(Job[str | None]):
    """Asks why a device cannot be used. The answer is None if it can."""

    device: Device


@dataclass(frozen=True)
class Signatures:
    """A snapshot's functions. Its kernels are listed only if it has no graph, and unless packed."""

    signatures: Mapping[str, Signature]
    well_formed_error: str | None = None


@dataclass(frozen=True)
class GetSignatures(Job[Signatures]):
    """Asks which functions a snapshot has, and whether it is well-formed."""

    snapshot: Snapshot


@dataclass(frozen=True)
class FindLowered(Job[frozenset[str]]):
    """Asks for the names of the kernels that lack only code generation."""

    kernels: Mapping[str, Kernel]


@dataclass(frozen=True)
class RunCodegen(Job[None]):
    """Builds a lowered kernel for the user's target, without running it."""

    name: str
    kernel: Kernel


@dataclass(frozen=True)
class ShareCode(Job[bool]):
    """Builds a lowered kernel for the user's target, into the disk cache if it can."""

    name: str
    kernel: Kernel


@dataclass(frozen=True)
class GetDataflow(Job[Graph]):
    """Asks for the dataflow graph of one function."""

    snapshot: Snapshot
    entry: str


@dataclass(frozen=True)
class EstimateCost(Job[Cost]):
    """Asks what one call of a function takes, at these symbolic sizes."""

    snapshot: Snapshot
    entry: str
    sizes: Mapping[str, int]


@dataclass(frozen=True)
class FindConstants(Job[tuple[Constants, ...]]):
    """Asks for the constants that each version of a kernel adds to those before it."""

    versions: tuple[Kernel, ...]


@dataclass(frozen=True)
class FindCalled(Job[frozenset[str]]):
    """Asks for the names of the functions and kernels that another one uses."""

    snapshot: Snapshot


@dataclass(frozen=True)
class FindUses(Job[Mapping[str, frozenset[str]]]):
    """Asks for the names that each function of a graph uses, itself or through the others."""

    graph: GraphSource


@dataclass(frozen=True)
class HashFunction(Job[Mapping[str, str]]):
    """Asks for the hashes of a function and of all that it uses, by name. It may have none."""

    snapshot: Snapshot
    name: str


@dataclass(frozen=True)
class RunExecutorCodegen(Job[tuple[str, ...]]):
    """Generates the executor's code for a lowered graph in each way, and asks for the errors."""

    snapshot: Snapshot


@dataclass(frozen=True)
class PrintIR(Job[str]):
    """Asks for a graph or a kernel as text."""

    part: GraphSource | Kernel


@dataclass(frozen=True)
class RunProgram(Job[Run]):
    """Makes calls in turn. They share one private copy of the weights, and their objects."""

    snapshot: Snapshot
    entry: str
    calls: tuple[Call, ...]
    variation: Variation = PLAIN
    traced: bool = False  # keep every inner tensor, as `CallResult.events`
    record_kernel_calls: bool = False
    thinned_above: float = math.inf  # seconds; a slower run records one call per shape
    device: Device | None = None
    # The operators to compare with their definitions, and to replace if wrong. None is all.
    checked_operators: frozenset[str] | None = frozenset()
    # The number of the driver that is waiting for the last call. The worker keeps that driver's
    # objects from job to job, and makes only the calls that it has not made yet.
    driver: int | None = None
    corrections: Corrections = ()  # for the last call, which must be traced
    stands_in: bool = False  # make up the results of each call that cannot be made

    def values(self) -> Iterator[Value]:
        """Yield each argument of the calls, and each value that one is computed from."""
        pending: list[Value] = [call.arguments for call in self.calls]
        while pending:
            for value in leaves(pending.pop()):
                yield value
                if isinstance(value, Computed | LazyInputs):
                    pending.append(value.arguments)

    @property
    def functions(self) -> frozenset[str]:
        """The functions that it calls, for its results or for its arguments."""
        computed = (value.function for value in self.values() if isinstance(value, Computed))
        return frozenset([*(call.function or self.entry for call in self.calls), *computed])


@dataclass(frozen=True)
class RunKernel(Job[Run]):
    """Calls one kernel by itself."""

    name: str
    kernel: Kernel
    calls: tuple[KernelCall, ...]
    variation: Variation = PLAIN
    device: Device | None = None


@dataclass(frozen=True)
class FindWrongStore(Job[WrongStore | None]):
    """Asks where two versions of a kernel part. `wrong` masks the argument that they differ in."""

    kernels: tuple[Kernel, Kernel]
    call: KernelCall
    argument: int
    wrong: Tensor


@dataclass(frozen=True)
class RemoteLaunch(Job[KernelResult]):
    """Runs a built kernel on the remote device."""

    name: str
    library: Blob
    suffix: str
    symbol: str
    memory: str
    index: int
    call: KernelCall


@dataclass(frozen=True)
class RpcRequest(Job[A]):
    """Passes a `FindDevice` or a `RemoteLaunch` to the worker that holds the RPC connection."""

    remote: Remote
    request: Job[A]
    seconds: float


def is_repeatable(job: Job[A]) -> bool:
    """Whether the answer follows from the job alone, so that it can be kept for later runs."""
    if isinstance(job, RunProgram) and job.driver is not None:
        return False
    if isinstance(job, RunProgram | RunKernel):
        return job.device is None and not (job.variation.fresh or job.variation.stock)
    readers = GetSignatures | GetDataflow | FindCalled | FindUses | FindLowered | HashFunction
    return isinstance(job, readers | FindConstants | EstimateCost | PrintIR | ShareCode)
