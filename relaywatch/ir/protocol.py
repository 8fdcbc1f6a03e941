"""What a graph-level IR provides, and what it is given to run with. TVM's objects are `Any`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from relaywatch.data.graph import Graph, Site
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import GraphSource, Kernel
from relaywatch.data.tensors import Array, Tensor


class Runtime(Protocol):
    """Runs the kernels of a program, and watches its tensors."""

    @property
    def poison_byte(self) -> int:
        """The byte that uninitialised memory holds."""

    def call(self, name: str, arguments: Sequence[Any], kernel: Kernel | None = None) -> Any:
        """Run the snapshot's kernel `name`, or `kernel` if given, on arrays and scalars."""

    def building(self) -> AbstractContextManager[None]:
        """Around compiling, whose time and crashes are not the snapshot's own."""

    def constant(self, tensor: Tensor) -> Array:
        """A writable copy, the same one for all the calls of a run."""

    def read(self, array: Array) -> Tensor:
        """What an array holds now."""

    def observe(self, site: Site, inputs: Sequence[Tensor], outputs: Sequence[Array]) -> None: ...


class Program(Protocol):
    """A graph that is ready to run."""

    @property
    def calls_out(self) -> bool:
        """Whether it calls a registered function, other than the VM's own."""

    def call(self, function: str, arguments: Sequence[Any], runtime: Runtime) -> Any:
        """Takes and gives arrays, scalars, `Shape`s and tuples of them."""


class LoadedGraph(Protocol):
    """The graph-level functions of a snapshot, in a worker."""

    @property
    def module(self) -> Any:
        """An IRModule without the kernels. Its weights may still be markers."""

    def signatures(self) -> list[Signature]: ...

    def well_formed_error(self, kernels: Mapping[str, Kernel]) -> str | None:
        """Why the module is ill-formed, if it is."""

    def dataflow(self, function: str, kernels: Mapping[str, Kernel]) -> Graph: ...

    def program(self, *, traced: bool) -> Program:
        """Applies only the lowering that the graph lacks. Tracing reports every site."""


class Dialect(Protocol):
    """A graph-level IR. `save` runs in the user's process, and so must run no pass."""

    @property
    def name(self) -> str: ...

    @property
    def scheduling_pass(self) -> str | None:
        """The pass, if any, that makes kernels and lowers each in a module of its own."""

    def owns(self, function: Any) -> bool: ...

    def save(self, module: Any, keep_weight: Callable[[Any], Tensor]) -> GraphSource: ...

    def load(self, source: GraphSource) -> LoadedGraph: ...
