"""How a worker answers each job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from relaywatch.data.device import GPU_LIBRARY
from relaywatch.data.execution import CallResult, Run, one_call_per_shape
from relaywatch.data.tensors import Blob, Tensor
from relaywatch.errors import SnapshotRaised, Unsupported, brief
from relaywatch.execute import jobs
from relaywatch.execute.cache.disk import DiskCache
from relaywatch.execute.device.rpc import RpcConnection
from relaywatch.execute.failure import OUT_OF_MEMORY, Failed, Failure, FailureKind, unsupported
from relaywatch.execute.messages import Activity, UsersProcess, WorkerSettings
from relaywatch.execute.worker.callbacks import UserFunctions
from relaywatch.execute.worker.calls import Caller, lazy_functions_registered
from relaywatch.execute.worker.dispatcher import RunStatistics
from relaywatch.execute.worker.kernels import KernelRunner, raised_when_run
from relaywatch.execute.worker.operators import OperatorDispatcher
from relaywatch.execute.worker.perturb import perturbed
from relaywatch.execute.worker.reading import SnapshotReader
from relaywatch.execute.worker.stores import find_wrong_store
from relaywatch.ir.compat.devices import absence, trouble_with
from relaywatch.ir.compat.errors import is_out_of_memory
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
        self._gpu_library = cache(_gpu_library)
        self._reader = SnapshotReader()
        self._drivers_objects: dict[int, dict[int, list[Any]]] = {}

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
            jobs.FindUses: lambda job: self._reader.graph(job.graph).uses(),
            jobs.FindConstants: self._reader.constants,
            jobs.HashFunction: self._reader.hashes,
            jobs.EstimateCost: self._reader.cost,
            jobs.RunExecutorCodegen: _executor_errors,
            jobs.FindDevice: lambda job: absence(job.device) or trouble_with(job.device),
            jobs.FindLowered: self._reader.lowered_kernels,
            jobs.RunCodegen: lambda job: self._runner.generate(job.name, job.kernel),
            jobs.ShareCode: lambda job: self._runner.share_code(job.name, job.kernel),
            jobs.GetDataflow: self._reader.dataflow,
            jobs.RpcRequest: lambda job: self._connection(job.remote).answer(
                job.request, job.seconds
            ),
            jobs.PrintIR: self._reader.text,
            jobs.RunProgram: self._run_program,
            jobs.FindWrongStore: find_wrong_store,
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
        for number, call in enumerate(job.calls):
            self._user.tell(Activity(is_running=False, call=number))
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
        if job.snapshot.graph is not None:
            self._user_functions.provide_for_graph(job.snapshot.graph.source)
        runtime = OperatorDispatcher(
            self._runner, job.snapshot.kernels, job.variation, job.device, job.checked_operators
        )
        runtime.stands_in = job.stands_in
        with lazy_functions_registered(job):
            program = self._program(job)
            results = self._make_calls(job, program, runtime)
        runtime.statistics.calls_out |= program.calls_out
        run = replace(runtime.statistics.run_of(results), operators=runtime.operators)
        return _thinned(run) if run.seconds > job.thinned_above else run

    def _make_calls(
        self, job: jobs.RunProgram, program: Program, runtime: OperatorDispatcher
    ) -> list[CallResult]:
        objects = {} if job.driver is None else self._drivers_objects.setdefault(job.driver, {})
        caller, results = Caller(job, program, runtime, objects), []
        try:
            for number, call in enumerate(job.calls):
                if job.driver is None or call.key not in objects:
                    self._user.tell(Activity(is_running=True, call=number))
                    results.append(caller.result(call))
        except SnapshotRaised as raised:
            failure = self._user_functions.take_failure() or raised_when_run(raised.error)
            raise Failed(failure) from raised
        return results

    def _program(self, job: jobs.RunProgram) -> Program:
        snapshot = job.snapshot
        if snapshot.graph is None or job.functions <= snapshot.kernels.keys():
            return _LoneKernel()
        if library := self._gpu_library(snapshot.graph.source):
            raise Unsupported(f"its graph calls {library}, and graphs run on the host")
        if job.variation.stock:
            return StockProgram(snapshot)
        checks_operators = job.checked_operators != frozenset() or job.variation.is_strict
        graph = self._reader.graph(snapshot.graph)
        return graph.program(
            job.functions,
            traced=job.traced,
            checks_operators=checks_operators,
            stands_in=job.stands_in,
        )


class _LoneKernel:
    calls_out = False

    def call(self, function: str, arguments: Any, runtime: Any) -> Any:
        return runtime.call(function, arguments)


def _gpu_library(graph: Blob) -> str | None:
    return found[0] if (found := GPU_LIBRARY.search(graph.text)) else None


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
