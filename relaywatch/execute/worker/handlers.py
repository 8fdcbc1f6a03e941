"""How a worker answers each job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from relaywatch.data.device import GPU_LIBRARY
from relaywatch.data.execution import Call, CallResult, Run, one_call_per_shape
from relaywatch.data.graph import Graph, Node
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.data.tensors import (
    Computed,
    Narrowed,
    Shape,
    Tensor,
    Uninitialised,
    Value,
    raw_bytes,
)
from relaywatch.errors import Unsupported, brief
from relaywatch.execute import jobs
from relaywatch.execute.cache.disk import DiskCache
from relaywatch.execute.device.rpc import RpcConnection
from relaywatch.execute.failure import Failed, Failure, FailureKind, unsupported
from relaywatch.execute.messages import Activity, UsersProcess, WorkerSettings
from relaywatch.execute.worker.callbacks import UserFunctions
from relaywatch.execute.worker.dispatcher import Dispatcher, RunStatistics
from relaywatch.execute.worker.kernels import KernelRunner
from relaywatch.execute.worker.perturb import perturbed, perturbed_tensor
from relaywatch.ir.compat.arrays import aligned_copy, aligned_empty
from relaywatch.ir.compat.devices import absence
from relaywatch.ir.compat.values import leaves_of
from relaywatch.ir.dialects import dialect_named
from relaywatch.ir.printing import kernel_text, module_text
from relaywatch.ir.protocol import LoadedGraph, Program
from relaywatch.ir.tir.analysis.uses import ParameterUses
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import is_packed

_CACHED_GRAPHS = 64


class Handlers:
    """Answers the jobs of one check, and keeps the graphs and kernels that it has loaded."""

    def __init__(self, user: UsersProcess, user_functions: UserFunctions) -> None:
        self._announce, self._user_functions = user.tell, user_functions
        self._runner = KernelRunner(user, user_functions)
        self._connection = cache(RpcConnection)
        self._graph = lru_cache(_CACHED_GRAPHS)(_load_graph)

    def apply(self, settings: WorkerSettings) -> None:
        """Set the caches up for the jobs that follow."""
        self._runner.results.limit = settings.cached_bytes
        self._runner.results.disk = None if settings.cache is None else DiskCache(settings.cache)

    def answer(self, job: jobs.Job[Any]) -> Any:
        """Return the job's answer, or a `Failure`. It never raises."""
        handlers: dict[type, Callable[[Any], Any]] = {
            jobs.GetSignatures: self._describe,
            jobs.FindDevice: lambda job: absence(job.device),
            jobs.FindLowered: _find_lowered,
            jobs.RunCodegen: lambda job: self._runner.generate(job.name, job.kernel),
            jobs.GetDataflow: self._outline,
            jobs.RpcRequest: lambda job: self._connection(job.remote).answer(
                job.request, job.seconds
            ),
            jobs.PrintIR: self._print,
            jobs.RunProgram: self._run_program,
            jobs.RunKernel: self._run_kernel,
        }
        try:
            return handlers[type(job)](job)
        except Failed as error:
            return error.failure
        except Unsupported as error:
            return unsupported(error)
        except Exception as error:  # in TVM's loader or lowering, or in ours: not the pass's fault
            return Failure(FailureKind.NOT_BUILT, brief(error))

    def _describe(self, job: jobs.GetSignatures) -> jobs.Signatures:
        snapshot = job.snapshot
        if snapshot.graph is None:
            found = {name: _kernel_signature(name, k) for name, k in snapshot.kernels.items()}
            return jobs.Signatures({name: item for name, item in found.items() if item})
        graph = self._graph(snapshot.graph)
        signatures = {signature.name: signature for signature in graph.signatures()}
        return jobs.Signatures(signatures, graph.well_formed_error(snapshot.kernels))

    def _outline(self, job: jobs.GetDataflow) -> Graph:
        snapshot = job.snapshot
        if snapshot.graph is not None and job.entry not in snapshot.kernels:
            return self._graph(snapshot.graph).dataflow(job.entry, snapshot.kernels)
        uses = ParameterUses(load(snapshot.kernels[job.entry]).function)
        parameters = uses.signature(job.entry).parameters
        nodes = [Node("parameter", p.name, "parameter", p.type) for p in parameters]
        inputs, constraints = tuple(range(len(nodes))), tuple(uses.constraints())
        kernel = Node(
            "kernel", job.entry, job.entry, parameters[-1].type, inputs, constraints=constraints
        )
        return Graph((*nodes, kernel), (len(nodes),))

    def _print(self, job: jobs.PrintIR) -> str:
        if isinstance(job.part, Kernel):
            return kernel_text(load(job.part).function)
        return module_text(self._graph(job.part).module)

    def _run_kernel(self, job: jobs.RunKernel) -> Run:
        statistics, results = RunStatistics(), []
        for call in job.calls:
            call = replace(
                call,
                arguments=tuple(perturbed(a, job.variation.perturbation) for a in call.arguments),
            )
            result = self._runner.run(job.name, job.kernel, call, job.variation, job.device)
            statistics.add_kernel(job.kernel, result)
            after = [new or old for new, old in zip(result.written, call.arguments, strict=True)]
            tensors = tuple(item if isinstance(item, Tensor) else None for item in after)
            returned = () if result.returned is None else (Tensor.of(np.array(result.returned)),)
            results.append(CallResult(returned, tensors))
        return statistics.run_of(results)

    def _run_program(self, job: jobs.RunProgram) -> Run:
        program = self._program(job.snapshot, job.entry, job.traced)
        runtime = Dispatcher(self._runner, job.snapshot.kernels, job.variation, job.device)
        self._announce(Activity(is_running=True))
        try:
            results = [_ProgramCall(job, program, runtime, call).result() for call in job.calls]
        except (Failed, Unsupported):
            raise
        except Exception as error:
            failure = runtime.failure or self._user_functions.take_failure()
            raise Failed(failure or Failure.raised(FailureKind.RAISED, error)) from error
        runtime.statistics.calls_out |= program.calls_out
        run = runtime.statistics.run_of(results)
        return _thinned(run) if run.seconds > job.thinned_above else run

    def _program(self, snapshot: Snapshot, entry: str, traced: bool) -> Program:
        if snapshot.graph is None or entry in snapshot.kernels:
            return _LoneKernel()
        text = snapshot.graph.source.text
        if library := GPU_LIBRARY.search(text):
            raise Unsupported(f"its graph calls {library[0]}, and graphs run on the host")
        self._user_functions.provide_for_text(text)
        return self._graph(snapshot.graph).program(traced=traced)


class _LoneKernel:
    calls_out = False

    def call(self, function: str, arguments: Any, runtime: Any) -> Any:
        return runtime.call(function, arguments)


class _ProgramCall:
    def __init__(
        self, job: jobs.RunProgram, program: Program, runtime: Dispatcher, call: Call
    ) -> None:
        self._job, self._program, self._runtime, self._call = job, program, runtime, call
        self._computed: dict[str, Any] = {}

    def result(self) -> CallResult:
        runtime = self._runtime
        runtime.poison_byte, runtime.events = self._call.poison_byte, []
        runtime.kernel_calls = [] if self._job.record_kernel_calls else None
        arguments = [self._materialise(value) for value in self._call.arguments]
        returned = self._program.call(self._job.entry, arguments, runtime)
        outputs = [self._output(leaf) for leaf in leaves_of(returned) if leaf is not None]
        return CallResult(
            tuple(output for output in outputs if output is not None),
            tuple(runtime.read(a) if isinstance(a, np.ndarray) else None for a in arguments),
            tuple(runtime.events),
            tuple(runtime.kernel_calls or ()),
            opaque_outputs=outputs.count(None),
        )

    def _materialise(self, value: Value) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._materialise, value))
        if isinstance(value, Uninitialised):
            array = aligned_empty(value.shape, value.dtype)
            raw_bytes(array)[:] = self._call.poison_byte
            return array
        if isinstance(value, Narrowed):
            tensor = perturbed_tensor(value.tensor, self._job.variation.perturbation)
            return self._runtime.narrowed(tensor, value.dtype)
        if isinstance(value, Computed):
            if value.function not in self._computed:
                arguments = self._materialise(value.arguments)
                made = self._program.call(value.function, arguments, self._runtime)
                self._computed[value.function] = made
            return self._computed[value.function][value.index]
        value = perturbed(value, self._job.variation.perturbation)
        return aligned_copy(value.array) if isinstance(value, Tensor) else value

    def _output(self, leaf: Any) -> Tensor | None:
        if isinstance(leaf, np.ndarray):
            return self._runtime.read(leaf)
        if isinstance(leaf, Shape):
            return Tensor.of(np.array(leaf.dims, np.int64))
        if isinstance(leaf, str):
            return Tensor.of(np.frombuffer(leaf.encode(), np.uint8))
        return Tensor.of(np.array(leaf)) if isinstance(leaf, bool | int | float) else None


def _thinned(run: Run) -> Run:
    kept = set(one_call_per_shape(item for call in run.calls for item in call.kernel_calls))
    calls = (
        replace(call, kernel_calls=tuple(item for item in call.kernel_calls if item in kept))
        for call in run.calls
    )
    return replace(run, calls=tuple(calls))


def _load_graph(source: GraphSource) -> LoadedGraph:
    return dialect_named(source.dialect).load(source)


@lru_cache(4096)
def _kernel_signature(name: str, kernel: Kernel) -> Signature | None:
    function = load(kernel).function
    return None if is_packed(function) else ParameterUses(function).signature(name)


def _find_lowered(job: jobs.FindLowered) -> frozenset[str]:
    return frozenset(name for name, k in job.kernels.items() if load(k).is_ready_for_codegen)
