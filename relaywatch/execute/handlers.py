"""How a worker answers each job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from relaywatch.data.device import GPU_LIBRARY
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
from relaywatch.errors import brief
from relaywatch.execute import jobs
from relaywatch.execute.callbacks import UserFunctions
from relaywatch.execute.jobs import Activity, CallResult, Failed, Failure, Run, Trouble
from relaywatch.execute.kernels import KernelRunner
from relaywatch.execute.link import Link
from relaywatch.execute.memo import Memo
from relaywatch.execute.nudge import nudged, nudged_tensor
from relaywatch.execute.runtime import Dispatcher, Tally
from relaywatch.ir.arrays import aligned_copy, aligned_empty
from relaywatch.ir.devices import absence
from relaywatch.ir.dialects import dialect_named
from relaywatch.ir.printing import kernel_text, module_text
from relaywatch.ir.protocol import LoadedGraph, Program, Unsupported
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import is_packed
from relaywatch.ir.tir.uses import ParameterUses
from relaywatch.ir.values import leaves_of

_CACHED_GRAPHS = 64


class Handlers:
    """Lives as long as one check."""

    def __init__(self, user: jobs.UsersProcess, user_functions: UserFunctions) -> None:
        self._announce, self._user_functions = user.tell, user_functions
        self._runner = KernelRunner(user, user_functions)
        self._link = cache(Link)
        self._graph = lru_cache(_CACHED_GRAPHS)(_load_graph)

    def apply(self, settings: jobs.Settings) -> None:
        self._runner.results.limit = settings.cached_bytes
        self._runner.results.disk = None if settings.cache is None else Memo(settings.cache)

    def answer(self, job: jobs.Job) -> Any:
        handlers: dict[type, Callable[[Any], Any]] = {
            jobs.Describe: self._describe,
            jobs.FindDevice: lambda job: absence(job.device),
            jobs.FindLowered: _find_lowered,
            jobs.Generate: lambda job: self._runner.generate(job.name, job.kernel),
            jobs.Outline: self._outline,
            jobs.OverLink: lambda job: self._link(job.remote).answer(job.request, job.seconds),
            jobs.Print: self._print,
            jobs.RunProgram: self._run_program,
            jobs.RunKernel: self._run_kernel,
        }
        try:
            return handlers[type(job)](job)
        except Failed as error:
            return error.failure
        except Unsupported as error:
            return Failure(Trouble.UNSUPPORTED, str(error))
        except Exception as error:  # in TVM's loader or lowering, or in ours: not the pass's fault
            return Failure(Trouble.NOT_BUILT, brief(error))

    def _describe(self, job: jobs.Describe) -> jobs.Description:
        snapshot = job.snapshot
        if snapshot.graph is None:
            found = {name: _kernel_signature(name, k) for name, k in snapshot.kernels.items()}
            return jobs.Description({name: item for name, item in found.items() if item})
        graph = self._graph(snapshot.graph)
        signatures = {signature.name: signature for signature in graph.signatures()}
        return jobs.Description(signatures, graph.flaw(snapshot.kernels))

    def _outline(self, job: jobs.Outline) -> Graph:
        snapshot = job.snapshot
        if snapshot.graph is not None and job.entry not in snapshot.kernels:
            return self._graph(snapshot.graph).dataflow(job.entry, snapshot.kernels)
        uses = ParameterUses(load(snapshot.kernels[job.entry]).function)
        parameters = uses.signature(job.entry).parameters
        nodes = [Node("parameter", p.name, "parameter", p.type) for p in parameters]
        inputs, needs = tuple(range(len(nodes))), tuple(uses.needs())
        kernel = Node("kernel", job.entry, job.entry, parameters[-1].type, inputs, needs=needs)
        return Graph((*nodes, kernel), (len(nodes),))

    def _print(self, job: jobs.Print) -> str:
        if isinstance(job.part, Kernel):
            return kernel_text(load(job.part).function)
        return module_text(self._graph(job.part).module)

    def _run_kernel(self, job: jobs.RunKernel) -> Run:
        tally, results = Tally(), []
        for call in job.calls:
            call = replace(
                call, arguments=tuple(nudged(a, job.variation.nudge) for a in call.arguments)
            )
            result = self._runner.run(job.name, job.kernel, call, job.variation, job.device)
            tally.add_kernel(job.kernel, result)
            after = [new or old for new, old in zip(result.written, call.arguments, strict=True)]
            tensors = tuple(item if isinstance(item, Tensor) else None for item in after)
            returned = () if result.returned is None else (Tensor.of(np.array(result.returned)),)
            results.append(CallResult(returned, tensors))
        return tally.run_of(results)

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
            raise Failed(failure or Failure(Trouble.DIED, f"raises {brief(error)}")) from error
        runtime.tally.calls_out |= program.calls_out
        run = runtime.tally.run_of(results)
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
        self, job: jobs.RunProgram, program: Program, runtime: Dispatcher, call: jobs.Call
    ) -> None:
        self._job, self._program, self._runtime, self._call = job, program, runtime, call
        self._computed: dict[str, Any] = {}

    def result(self) -> CallResult:
        runtime = self._runtime
        runtime.fill, runtime.events = self._call.fill, []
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
            raw_bytes(array)[:] = self._call.fill
            return array
        if isinstance(value, Narrowed):
            tensor = nudged_tensor(value.tensor, self._job.variation.nudge)
            return self._runtime.narrowed(tensor, value.dtype)
        if isinstance(value, Computed):
            if value.function not in self._computed:
                arguments = self._materialise(value.arguments)
                made = self._program.call(value.function, arguments, self._runtime)
                self._computed[value.function] = made
            return self._computed[value.function][value.index]
        value = nudged(value, self._job.variation.nudge)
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
    kept = set(jobs.one_of_each_kind(item for call in run.calls for item in call.kernel_calls))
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
