"""Makes one call of a kernel on the interpreter, which for a GPU's kernel is the simulator."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from relaywatch.data.device import SIMULATED
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import KernelCall, KernelResult
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Tensor, Value
from relaywatch.execute.cache.kernel_results import ResultCache
from relaywatch.execute.failure import Failed, Failure, FailureKind
from relaywatch.execute.messages import Activity
from relaywatch.execute.worker.guarded_memory import GuardedMemory, changes
from relaywatch.ir.tir import interpreter
from relaywatch.ir.tir.kernel import load

# The interpreter counts the store of so many threads as one, with the time that a batch takes.
_STORES_IN_ONE = 112
_MOST_INTERPRETED_STORES = 20_000
_SIMULATION_SECONDS = 600.0  # its work is limited instead, so that a slow machine blames no pass
_FAULTS = {
    interpreter.NeverWritten: (FailureKind.NEVER_WRITTEN, "uses uninitialised memory:"),
    interpreter.OutOfBounds: (FailureKind.OUT_OF_BOUNDS, "goes out of bounds:"),
    interpreter.Race: (FailureKind.RACE, "has"),
}


class Interpreted:
    """Interprets kernels, and keeps the results. `wide` are a float64 run's own arguments."""

    def __init__(self, results: ResultCache, announce: Callable[[Activity], None]) -> None:
        self._results, self._announce = results, announce
        self._too_large: set[Hashable] = set()

    def on_cpu(
        self, name: str, kernel: Kernel, call: KernelCall, wide: tuple[Value, ...] | None
    ) -> KernelResult:
        """Return the result of a kernel that has no threads. Raises `Failed`."""
        try:
            return self._cached(name, kernel, call, wide, _MOST_INTERPRETED_STORES)
        except interpreter.NoOpinion as error:
            reason = f"the interpreter has no opinion ({error})"
            raise Failed(Failure(FailureKind.UNSUPPORTED, reason, name)) from error

    def simulated(
        self,
        name: str,
        kernel: Kernel,
        call: KernelCall,
        most_stores: int,
        wide: tuple[Value, ...] | None,
    ) -> KernelResult:
        """Return the result of a GPU's kernel. Raises `Failed`."""
        shapes = tuple(getattr(each, "shape", each) for each in call.arguments)
        task, reason = (kernel.source, shapes, most_stores), _too_large(most_stores)
        self._announce(Activity(is_running=True, kernel=name, grace=_SIMULATION_SECONDS))
        try:
            if task not in self._too_large:
                result = self._cached(name, kernel, call, wide, most_stores // _STORES_IN_ONE)
                return replace(result, is_simulated=True)
        except interpreter.TooMuchWork:
            self._too_large.add(task)
        except interpreter.NoOpinion as error:
            reason = f"the simulator cannot run it ({error})"
        finally:
            self._announce(Activity(is_running=True))
        raise Failed(Failure(FailureKind.NEEDS_GPU, f"kernel {name} needs a GPU: {reason}", name))

    def _cached(
        self,
        name: str,
        kernel: Kernel,
        call: KernelCall,
        wide: tuple[Value, ...] | None,
        max_stores: int,
    ) -> KernelResult:
        digests = wide and [each.blob.digest for each in wide if isinstance(each, Tensor)]
        key = f"interpreted {kernel.source.digest} {sorted(kernel.synced_scopes)} {digests}"
        run = partial(_interpret, name, kernel, call, wide, max_stores)
        return self._results.result(key, call, run, save_to_disk=call.is_heavy)


def _too_large(most_stores: int) -> str:
    if most_stores < SIMULATED.most_stores:
        return 'the program is too large to simulate whole, unless you ask with device="sim"'
    limit = f"about {most_stores // 1_000_000} million stores in one call"
    return f"it is too large for the simulator, which runs {limit}. Check smaller shapes"


def _interpret(
    name: str, kernel: Kernel, call: KernelCall, wide: tuple[Value, ...] | None, max_stores: int
) -> KernelResult:
    started, work = time.perf_counter(), interpreter.Work()
    unrounded = {
        place: value.array
        for place, (value, narrow) in enumerate(zip(wide or (), call.arguments, strict=False))
        if isinstance(value, Tensor) and is_float(value.dtype) and value != narrow
    }
    try:
        after = interpreter.interpret(
            load(kernel).functions,
            "",
            GuardedMemory(call).arguments,
            poison_byte=call.poison_byte,
            wide=wide is not None,
            max_stores=max_stores,
            unrounded=unrounded,
            synced=kernel.synced_scopes,
            work=work,
        )
    except interpreter.Fault as error:
        kind, words = _FAULTS.get(type(error), (FailureKind.RAISED, "has a fault:"))
        raise Failed(Failure(kind, f"{words} {error}", name, str(error))) from error
    seconds = time.perf_counter() - started
    return KernelResult(changes(call, after), None, seconds, wide is not None, stores=work.stores)
