"""How a worker answers each job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from relaywatch.data.device import GPU_LIBRARY
from relaywatch.data.execution import Call, CallResult, Run, one_call_per_shape
from relaywatch.data.tensors import (
    Computed,
    Narrowed,
    Shape,
    Tensor,
    Uninitialised,
    Value,
    raw_bytes,
)
from relaywatch.errors import SnapshotRaised, Unsupported, brief
from relaywatch.execute import jobs
from relaywatch.execute.cache.disk import DiskCache
from relaywatch.execute.device.rpc import RpcConnection
from relaywatch.execute.failure import OUT_OF_MEMORY, Failed, Failure, FailureKind, unsupported
from relaywatch.execute.messages import Activity, UsersProcess, WorkerSettings
from relaywatch.execute.worker.callbacks import UserFunctions
from relaywatch.execute.worker.dispatcher import RunStatistics
from relaywatch.execute.worker.kernels import KernelRunner, raised_when_run
from relaywatch.execute.worker.operators import OperatorDispatcher
from relaywatch.execute.worker.perturb import perturbed
from relaywatch.execute.worker.reading import SnapshotReader
from relaywatch.ir.compat.arrays import aligned_empty
from relaywatch.ir.compat.devices import absence
from relaywatch.ir.compat.errors import is_out_of_memory
from relaywatch.ir.compat.values import leaves_of
from relaywatch.ir.dialects import dialect_of_snapshot
from relaywatch.ir.editing.rebuild import restore
from relaywatch.ir.protocol import Program
from relaywatch.ir.stock import StockProgram
from relaywatch.ir.tir.kernel import load


class Handlers:
    """Answers the jobs of one check, and keeps the graphs and kernels that it has loaded."""

    def __init__(self, user: UsersProcess, user_functions: UserFunctions) -> None:
        self._user, self._user_functions = user, user_functions
        self._runner = KernelRunner(user, user_functions)
        self._connection = cache(RpcConnection)
        self._reader = SnapshotReader()

    def apply(self, settings: WorkerSettings) -> None:
        """Set the caches up for the jobs that follow."""
        self._runner.in_place.is_allowed = settings.reads_in_place
        self._runner.results.limit = settings.cached_bytes
        self._runner.results.disk = None if settings.cache is None else DiskCache(settings.cache)

    def answer(self, job: jobs.Job[Any]) -> Any:
        """Return the job's answer, or a `Failure`. It never raises."""
        handlers: dict[type, Callable[[Any], Any]] = {
            jobs.GetSignatures: self._reader.signatures,
            jobs.FindCalled: self._reader.called,
            jobs.FindConstants: self._reader.constants,
            jobs.HashFunction: self._reader.hashes,
            jobs.EstimateCost: self._reader.cost,
            jobs.RunExecutorCodegen: _executor_errors,
            jobs.FindDevice: lambda job: absence(job.device),
            jobs.FindLowered: self._reader.lowered_kernels,
            jobs.RunCodegen: lambda job: self._runner.generate(job.name, job.kernel),
            jobs.GetDataflow: self._reader.dataflow,
            jobs.RpcRequest: lambda job: self._connection(job.remote).answer(
                job.request, job.seconds
            ),
            jobs.PrintIR: self._reader.text,
            jobs.RunProgram: self._run_program,
            jobs.RunKernel: self._run_kernel,
        }
        self._user.activity = Activity(is_running=False)
        try:
            try:
                return handlers[type(job)](job)
            finally:
                self._runner.in_place.require_unchanged()
        except Failed as error:
            return error.failure
        except Unsupported as error:
            return unsupported(error)
        except Exception as error:  # in TVM's loader or lowering, or in ours: not the pass's fault
            if is_out_of_memory(error):
                return OUT_OF_MEMORY
            was_running = self._user.activity.is_running
            kind = FailureKind.OWN_ERROR if was_running else FailureKind.NOT_BUILT
            return Failure(kind, brief(error))

    def _run_kernel(self, job: jobs.RunKernel) -> Run:
        statistics, results = RunStatistics(), []
        literals = [float(text) for _, text in load(job.kernel).contents.float_literals]
        for call in job.calls:
            moved = tuple(
                perturbed(argument, job.variation, literals) for argument in call.arguments
            )
            call = call if job.variation.wide else replace(call, arguments=moved)
            result = self._runner.run(job.name, job.kernel, call, job.variation, job.device, moved)
            statistics.add_kernel(job.name, job.kernel, result)
            after = [new or old for new, old in zip(result.written, call.arguments, strict=True)]
            tensors = tuple(item if isinstance(item, Tensor) else None for item in after)
            returned = () if result.returned is None else (Tensor.of(np.array(result.returned)),)
            results.append(CallResult(returned, tensors))
        return statistics.run_of(results)

    def _run_program(self, job: jobs.RunProgram) -> Run:
        program = self._program(job)
        runtime = OperatorDispatcher(
            self._runner, job.snapshot.kernels, job.variation, job.device, job.checked_operators
        )
        self._user.tell(Activity(is_running=True))
        try:
            results = [_ProgramCall(job, program, runtime, call).result() for call in job.calls]
        except SnapshotRaised as raised:
            failure = self._user_functions.take_failure() or raised_when_run(raised.error)
            raise Failed(failure) from raised
        runtime.statistics.calls_out |= program.calls_out
        run = replace(runtime.statistics.run_of(results), operators=runtime.operators)
        return _thinned(run) if run.seconds > job.thinned_above else run

    def _program(self, job: jobs.RunProgram) -> Program:
        snapshot = job.snapshot
        if snapshot.graph is None or job.entry in snapshot.kernels:
            return _LoneKernel()
        text = snapshot.graph.source.text
        if library := GPU_LIBRARY.search(text):
            raise Unsupported(f"its graph calls {library[0]}, and graphs run on the host")
        self._user_functions.provide_for_text(text)
        if job.variation.stock:
            return StockProgram(snapshot)
        checks_operators = job.checked_operators != frozenset() or job.variation.is_strict
        graph = self._reader.graph(snapshot.graph)
        return graph.program(traced=job.traced, checks_operators=checks_operators)


class _LoneKernel:
    calls_out = False

    def call(self, function: str, arguments: Any, runtime: Any) -> Any:
        return runtime.call(function, arguments)


class _ProgramCall:
    def __init__(
        self, job: jobs.RunProgram, program: Program, runtime: OperatorDispatcher, call: Call
    ) -> None:
        self._job, self._program, self._runtime, self._call = job, program, runtime, call
        self._computed: dict[str, Any] = {}

    def result(self) -> CallResult:
        runtime = self._runtime
        runtime.poison_byte, runtime.events = self._call.poison_byte, []
        runtime.kernel_calls = [] if self._job.record_kernel_calls else None
        arguments = [self._materialise(value) for value in self._call.arguments]
        returned = self._program.call(self._job.entry, arguments, runtime)
        runtime.call_number += 1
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
            return self._runtime.argument(value.tensor, value.dtype)
        if isinstance(value, Computed):
            if value.function not in self._computed:
                arguments = self._materialise(value.arguments)
                made = self._program.call(value.function, arguments, self._runtime)
                self._computed[value.function] = made
            return self._computed[value.function][value.index]
        return self._runtime.argument(value, value.dtype) if isinstance(value, Tensor) else value

    def _output(self, leaf: Any) -> Tensor | None:
        if isinstance(leaf, np.ndarray):
            return self._runtime.read(leaf)
        if isinstance(leaf, Shape):
            return Tensor.of(np.array(leaf.dims, np.int64))
        if isinstance(leaf, str):
            return Tensor.of(np.frombuffer(leaf.encode(), np.uint8))
        return Tensor.of(np.array(leaf)) if isinstance(leaf, bool | int | float) else None


def _thinned(run: Run) -> Run:
    recorded = [item for call in run.calls for item in call.kernel_calls]
    kept = set(one_call_per_shape(recorded))
    calls = (
        replace(call, kernel_calls=tuple(item for item in call.kernel_calls if item in kept))
        for call in run.calls
    )
    return replace(run, calls=tuple(calls), is_thinned=kept != set(recorded))


def _executor_errors(job: jobs.RunExecutorCodegen) -> tuple[str, ...]:
    builder = dialect_of_snapshot(job.snapshot).build
    return tuple(map(brief, builder.executor_errors(restore(job.snapshot))))
