"""The interfaces that a graph-level IR implements, and the runtime that it is given.

TVM's own objects have the type `Any`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from relaywatch.data.cuts import Cut, Listing, Sketch
from relaywatch.data.graph import Graph, Site
from relaywatch.data.operators import Operator
from relaywatch.data.recipe import Maker
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import GraphSource, Kernel
from relaywatch.data.tensors import Array, Tensor
from relaywatch.ir.generating import Generator

Shapes: TypeAlias = Sequence[tuple[int, ...] | None]  # one for each parameter; None keeps its type
ModelKind: TypeAlias = Literal["onnx", "exported program", "fx"]
InputShapes: TypeAlias = Mapping[str, Sequence[int]]
# A module with its weights bound, and the model's input that each parameter stands for.
Imported: TypeAlias = tuple[Any, dict[str, str]]
# Takes a model, its inputs' shapes and types, and a layout.
KerasImporter: TypeAlias = Callable[[Any, InputShapes, Mapping[str, str], str], Imported]
# Takes a symbol, its parameters, and its inputs' shapes and types.
MxnetImporter: TypeAlias = Callable[
    [Any, Mapping[str, Any], InputShapes, Mapping[str, str]], Imported
]
CoreMlImporter: TypeAlias = Callable[[Any, InputShapes], Imported]
# Takes an `ExportedProgram`, and the names of its inputs.
TorchImporter: TypeAlias = Callable[[Any, Sequence[str]], Imported]


class Runtime(Protocol):
    """Runs the kernels of a program, and records its tensors. The worker implements it."""

    @property
    def poison_byte(self) -> int:
        """The byte that uninitialised memory holds."""

    def call(self, name: str, arguments: Sequence[Any], kernel: Kernel | None = None) -> Any:
        """Run the snapshot's kernel `name`, or `kernel` if given, on arrays and scalars."""

    def building(self) -> AbstractContextManager[None]:
        """Return a context to compile in. Time and crashes inside it are not the snapshot's."""

    def constant(self, tensor: Tensor) -> Array:
        """Return a writable copy of a constant, the same one for all the calls of a run."""

    def note_external(self, arrays: Sequence[Array]) -> None:
        """Count one call of external code on these arrays."""

    def note_stand_in(self, problem: str, call: str) -> None:
        """Note why results were made up. `call` tells apart the calls that could differ."""

    def read(self, array: Array) -> Tensor:
        """Return a copy of what an array holds now."""

    def observe(self, site: Site, inputs: Sequence[Tensor], outputs: Sequence[Array]) -> None:
        """Record the inputs and outputs of one operator or kernel of a traced program."""

    def begin_operator(self, name: str) -> None:
        """Note that the lowering of an operator is about to run."""

    def end_operator(
        self, operator: Operator, site: Site, arguments: Sequence[Any], outputs: Sequence[Array]
    ) -> Sequence[Array]:
        """Return `outputs`, or the definition's results if the operator is checked and wrong."""

    def define(
        self, operator: Operator, arguments: Sequence[Any], dtypes: Sequence[str]
    ) -> Sequence[Array]:
        """Return the results of an operator that TVM cannot lower. Raises `Unsupported`."""


class Program(Protocol):
    """A graph that is ready to run."""

    @property
    def calls_out(self) -> bool:
        """Whether it calls a registered function, other than the VM's own."""

    def call(self, function: str, arguments: Sequence[Any], runtime: Runtime) -> Any:
        """Run a function. It takes and returns arrays, scalars, `Shape`s, objects and tuples.

        It may also be one of the runtime's own, which may call the snapshot's kernels. Raises
        `SnapshotRaised` for an error of the program's own.
        """


class LoadedGraph(Protocol):
    """The graph-level functions of a snapshot, in a worker."""

    @property
    def module(self) -> Any:
        """An IRModule without the kernels. Its weights may still be markers."""

    def attach_external_code(self, module: Any) -> Any:
        """Return an IRModule with the code that external generators made for this one."""

    def signatures(self) -> list[Signature]:
        """Return the signature of each graph-level function."""

    def well_formed_error(self, kernels: Mapping[str, Kernel]) -> str | None:
        """Return why the module is ill-formed, or None if it is well-formed."""

    def uses(self) -> dict[str, frozenset[str]]:
        """Return all the names that running a function may need, for those where that is known."""

    def dataflow(self, function: str, kernels: Mapping[str, Kernel]) -> Graph:
        """Return a function as a `Graph`, with the functions that it calls inlined."""

    def program(
        self, functions: frozenset[str], *, traced: bool, checks_operators: bool, stands_in: bool
    ) -> Program:
        """Apply the minimal lowering to `functions`, and to those that they call.

        A `traced` program passes every site to `observe`. With `checks_operators`, it calls
        `begin_operator` and `end_operator` round each operator. With `stands_in`, an external
        function that is not registered, or an operator that cannot be run, gives made-up results.
        """


class Editor(Protocol):
    """Edits a function, to shrink it.

    A method raises `Unsupported` for IR that it cannot edit, and TVM's own errors for bad types.
    """

    def with_constants(self, function: Any, data_for: Callable[[Any], Any | None]) -> Any:
        """Return the function with each constant's data replaced, unless `data_for` gives None."""

    def callees(self, function: Any) -> list[Any]:
        """Return the global variables that the function mentions."""

    def typed(self, module: Any) -> Any:
        """Return the module with the types that a pass expects to find."""

    def module_like(self, module: Any, functions: Mapping[Any, Any]) -> Any:
        """Return an IRModule of `functions`, with the other definitions that `module` has."""

    def sketch(self, module: Any, entry: str) -> Sketch:
        """Return the function `entry` as a list of values."""

    def cut(self, module: Any, entry: str, cut: Cut) -> Any:
        """Return a new function, which is the part of `entry` that `cut` describes."""

    def resized(self, module: Any, entry: str, shapes: Shapes, sizes: Mapping[int, int]) -> Any:
        """Return `entry` for parameters of these shapes. `sizes` maps old dimensions to new."""


class TimedCall(NamedTuple):
    """The function of a runtime module that runs a model once, for `time_evaluator`."""

    module: Any
    name: str
    arguments: list[Any]


class Builder(Protocol):
    """Compiles a module with TVM's own pipelines, as a user would."""

    @property
    def pipelines(self) -> Sequence[str]:
        """The values that `--pipeline` accepts."""

    @property
    def pipelines_text(self) -> str:
        """Those values, as an error message lists them."""

    def conv_layouts(self, layout: str) -> dict[str, list[str]]:
        """Return the argument of `ConvertLayout` that puts convolutions in NHWC or NCHW."""

    def compile(self, module: Any, target: Any, pipeline: str | None, *, is_tuned: bool) -> None:
        """Compile the module, for an instrument to see. `is_tuned` says that a log is open."""

    def stock_functions(self, module: Any, target: Any) -> Callable[[str], Callable[..., Any]]:
        """Build a module that has a graph, with no help from RelayWatch.

        Returns a lookup of its functions, which take and return TVM's values.
        """

    def executor_errors(self, module: Any) -> list[Exception]:
        """Return what each of TVM's code generators for a fully lowered graph raises on it."""

    def compile_to_time(self, module: Any, target: Any) -> tuple[Any, Counter[str]]:
        """Compile with the open tuning log. Return the result, and the calls of each kernel."""

    def local_library(self, built: Any) -> Any:
        """Return the result of `compile_to_time` in a form that runs in this process."""

    def timed_call(
        self, library: Any, device: Any, function: Any, sample: Callable[[Any, Any], Any]
    ) -> TimedCall:
        """Set up an executor for `main`, which is `function`, on inputs `sample(shape, dtype)`."""


class Importers(Protocol):
    """TVM's importers of models into this IR."""

    @property
    def packages(self) -> tuple[str, ...]:
        """The prefixes of the names of their Python modules."""

    @property
    def keras(self) -> KerasImporter | None:
        """The Keras importer, if there is one."""

    @property
    def mxnet(self) -> MxnetImporter | None:
        """The MXNet importer, if there is one."""

    @property
    def core_ml(self) -> CoreMlImporter | None:
        """The Core ML importer, if there is one."""

    @property
    def exported_program(self) -> TorchImporter | None:
        """The importer of what `torch.export` makes, if there is one."""

    def from_onnx(self, model: Any, shapes: InputShapes) -> Imported:
        """Import an ONNX `ModelProto`."""

    def from_tflite(self, model: Any, shapes: InputShapes) -> Imported:
        """Import a TFLite `Model`."""

    def script_names(self) -> dict[str, Any]:
        """Return the names that this IR's TVMScript uses, besides those of TIR."""


@dataclass(frozen=True)
class Runner:
    """Source that builds and calls the module `mod`, with nothing but TVM.

    `body` is given `mod` and `args`, and sets `results` to a tensor or to nested tuples of them.
    The script's writer replaces the words `DEVICE` and `OUTPUTS` in it.
    """

    body: str
    imports: tuple[str, ...] = ()


class ReproSource(Protocol):
    """The parts of `repro.py` that depend on the IR. Each `target` is a Python expression."""

    @property
    def importers(self) -> Mapping[ModelKind, Runner]:
        """Source that sets `mod` to the import of `model`, whose inputs are the arrays `INPUTS`."""

    def listing(self, module: Any, *, exact: bool) -> Listing | None:
        """Return source for a module with a graph. Return None, or raise, if it does not parse."""

    def whole_build(self, target: str) -> Maker:
        """Return source that applies TVM's whole pipeline as if it were one pass."""

    def built_runner(self, entry: str) -> Runner:
        """Return source that calls the result of `whole_build`, which is named `built`."""

    def runners(self, entry: str, target: str) -> list[Runner]:
        """Return the ways to build and call `entry`, in the order in which to try them."""

    def sequence_runners(self, target: str | None) -> list[Runner]:
        """Return the ways to give a VM to `make_calls`. With no target, it is one of `built`."""

    def well_formed_checks(self) -> list[Runner]:
        """Return the ways to raise if `mod` is ill-formed."""


@dataclass(frozen=True)
class Demo:
    """A small network that hits a real bug in TVM, for `relaywatch demo`."""

    description: str
    network: Callable[[], Any]
    compile: Callable[[Any], None]


class Dialect(Protocol):
    """A graph-level IR, and every choice that depends on it. `dialects.py` lists them."""

    @property
    def name(self) -> str:
        """The name that is saved with each snapshot, such as "relax"."""

    @property
    def scheduling_pass(self) -> str | None:
        """The pass, if any, that makes kernels and lowers each in a module of its own."""

    @property
    def pass_homes(self) -> tuple[str, ...]:
        """The packages under `tvm` that have its passes. `--passes` names those of the first."""

    @property
    def editor(self) -> Editor:
        """Edits its functions for `relaywatch reduce`."""

    @property
    def build(self) -> Builder:
        """Compiles its modules for `relaywatch check` and `relaywatch tuning`."""

    @property
    def importers(self) -> Importers:
        """Imports models into it."""

    @property
    def repro_source(self) -> ReproSource:
        """Writes its part of `repro.py`."""

    @property
    def demo(self) -> Demo:
        """What `relaywatch demo` compiles."""

    @property
    def generator(self) -> Generator | None:
        """Writes programs for `relaywatch fuzz`, if that supports this IR."""

    def owns(self, function: Any) -> bool:
        """Whether a function of an IRModule is in this IR."""

    def save(self, module: Any, keep_weight: Callable[[Any], Tensor]) -> GraphSource:
        """Serialise the graph-level functions of a `ModuleView`, with markers for large constants.

        This is called from a hook in the user's process, and so must run no pass.
        """

    def load(self, source: GraphSource) -> LoadedGraph:
        """Read what `save` wrote."""
