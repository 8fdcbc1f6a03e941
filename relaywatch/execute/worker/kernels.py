"""Builds and calls one kernel in a worker: compiled, interpreted, or on a device."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from relaywatch.data.device import Device, real
from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.execution import KernelCall, KernelResult, Variation
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.data.tensors import Array, Tensor, Value
from relaywatch.errors import Unsupported, brief
from relaywatch.execute.cache.kernel_results import ResultCache, is_filled_in, with_blank_outputs
from relaywatch.execute.device.offload import Offloader
from relaywatch.execute.failure import OUT_OF_MEMORY, Failed, Failure, FailureKind, unsupported
from relaywatch.execute.messages import Activity, UsersProcess
from relaywatch.execute.worker import machine_code
from relaywatch.execute.worker.callbacks import UserFunctions
from relaywatch.execute.worker.gpu_call import GpuCall
from relaywatch.execute.worker.guarded_memory import GuardedMemory, changes
from relaywatch.execute.worker.in_place import InPlaceTensors
from relaywatch.execute.worker.interpreted import Interpreted
from relaywatch.execute.worker.perturb import widened_tensor
from relaywatch.ir.compat.errors import is_kernels_own_fault, is_out_of_memory, lacks_toolkit
from relaywatch.ir.compat.values import to_tvm_value
from relaywatch.ir.stock import stock_kernel
from relaywatch.ir.tir.builds import Build, BuildOptions, Compiled, OutOfBounds
from relaywatch.ir.tir.instrumenting.branches import EMPTY_LOG, gaps_in
from relaywatch.ir.tir.instrumenting.checks import empty_log, undefined_in
from relaywatch.ir.tir.kernel import LoadedKernel, load
from relaywatch.ir.tir.lowering.cpu import is_gpu_code
from relaywatch.ir.tir.lowering.device_builds import (
    CannotWork,
    DeviceBuild,
    build_as_user,
    require_scheduled,
)
from relaywatch.ir.tir.lowering.poison import set_scratch_poison
from relaywatch.ir.tir.lowering.targets import CannotRunHere


class KernelRunner:
    """Runs kernels, and keeps their builds and results."""

    def __init__(self, user: UsersProcess, user_functions: UserFunctions) -> None:
        self.announce, self._provide = user.tell, user_functions.provide
        self._take_failure = user_functions.take_failure
        self._offloader = Offloader(user, user_functions)
        self._device_builds: dict[tuple[LoadedKernel, Kernel, Device], DeviceBuild | None] = {}
        self.results, self.in_place = ResultCache(), InPlaceTensors()
        self._interpreted = Interpreted(self.results, self.announce)
        self._builds: dict[tuple[LoadedKernel, Engine, BuildOptions], Build] = {}

    def run(
        self,
        name: str,
        kernel: Kernel,
        call: KernelCall,
        variation: Variation,
        device: Device | None = None,
        wide_arguments: tuple[Value, ...] | None = None,
    ) -> KernelResult:
        """Return the result of one call. Raises `Failed`.

        `wide_arguments` are the unrounded values of `call`'s arguments, where those are known.
        """
        loaded = load(kernel)
        wide = (wide_arguments or call.arguments) if variation.wide else None
        is_for_gpu = is_gpu_code(loaded.contents) and not variation.stock
        compiled = partial(self._run_compiled, name, kernel, call, variation)
        if is_for_gpu and device is not None and device.is_gpu:
            simulated = partial(self._interpreted.simulated, name, kernel, call, device.most_stores)
            gpu_call = GpuCall(name, kernel, simulated, compiled)
            if device.is_simulated:
                if kernel.engine is Engine.CODEGEN:
                    with self._building(name):
                        require_scheduled(loaded)
                return gpu_call.without_a_gpu(wide)
            if wide is not None:
                return gpu_call.widened_on(device, wide)
        if kernel.engine is Engine.INTERPRETER and not variation.stock:
            if is_for_gpu:
                raise Failed(Failure(FailureKind.NEEDS_GPU, "it is GPU code", name))
            return self._interpreted.on_cpu(name, kernel, call, wide)
        return compiled(real(device), wide)

    def _run_compiled(
        self,
        name: str,
        kernel: Kernel,
        call: KernelCall,
        variation: Variation,
        device: Device | None,
        wide: tuple[Value, ...] | None,
    ) -> KernelResult:
        loaded = load(kernel)
        self._provide(loaded.contents.strings)
        if loaded.imports_code:
            self.announce(Activity(is_running=False, kernel=name, imports_code=True))
        if variation.stock:
            stock = Build("", lambda: Compiled(stock_kernel(loaded.function, loaded.callees)))
            return self._call(name, stock, call)
        if variation.stray_values is not None:
            return self._run_checked(name, loaded, call, variation)
        if variation.logs_branches:
            return self._run_logging_branches(name, loaded, call)
        is_widened, narrow_call = False, call
        if wide is not None and kernel.engine is not Engine.CODEGEN and loaded.widened is not None:
            wide_call = _widened(call, wide)
            if wide_call is not None:
                loaded, call, is_widened = loaded.widened, wide_call, True
        fresh = variation.fresh or loaded.calls_out
        if device is not None and (
            device_build := self._device_build(name, loaded, kernel, device)
        ):
            offload = partial(self._offloader.call, name, device_build, call, device)
            result = offload() if fresh else self.results.result(device_build, call, offload)
            return replace(result, is_widened=is_widened)
        try:
            build = self._build(name, loaded, kernel.engine, call, _options(call))
            result = (self._call if fresh else self._cached_call)(name, build, call)
        except Failed as error:
            # The minimal lowering or LLVM may be what is broken. The interpreter needs neither.
            is_ours = kernel.engine is not Engine.CODEGEN and call.is_small
            if is_ours and not kernel.has_threads and error.failure.kind is FailureKind.NOT_BUILT:
                with suppress(Failed):
                    return self._interpreted.on_cpu(name, kernel, narrow_call, wide)
            raise
        return replace(result, is_widened=is_widened)

    def _run_checked(
        self, name: str, loaded: LoadedKernel, call: KernelCall, variation: Variation
    ) -> KernelResult:
        assert variation.stray_values is not None
        with self._building(name):
            found = loaded.strictly_checked if variation.is_strict else loaded.checked
        checked, cells = found or (None, [])
        result, log = self._run_logged(
            name, loaded, checked, call, empty_log(variation.stray_values)
        )
        return replace(result, undefined=tuple(undefined_in(log, cells, name)))

    def _run_logging_branches(
        self, name: str, loaded: LoadedKernel, call: KernelCall
    ) -> KernelResult:
        with self._building(name):
            logging, branches = loaded.logging_branches or (None, [])
        result, log = self._run_logged(name, loaded, logging, call, np.array(EMPTY_LOG))
        return replace(result, branches=tuple(gaps_in(log, branches)))

    def _run_logged(
        self,
        name: str,
        loaded: LoadedKernel,
        instrumented: LoadedKernel | None,
        call: KernelCall,
        log: Array,
    ) -> tuple[KernelResult, Array]:
        """Runs the instrumented kernel, if there is one. Returns its result, and its log."""
        count, options = len(call.arguments), _options(call)
        if instrumented is not None:
            arguments, places = (*call.arguments, Tensor.of(log)), (*call.places, (count, 0))
            call = KernelCall(arguments, places, call.poison_byte)
        build = self._build(name, instrumented or loaded, Engine.MINIMAL, call, options)
        result = (self._call if loaded.calls_out else self._cached_call)(name, build, call)
        written = result.written[count] if instrumented else None
        return replace(result, written=result.written[:count]), written.array if written else log

    def generate(self, name: str, kernel: Kernel) -> None:
        """Generate code for a lowered kernel with the user's target. Raises `Failed`."""
        with self._building(name):
            build_as_user(load(kernel), None)

    def share_code(self, name: str, kernel: Kernel) -> bool:
        """Put a lowered kernel's machine code in the disk cache, and return whether that worked."""
        with self._building(name):
            disk = self.results.disk
            return disk is not None and machine_code.store(disk, load(kernel))

    def _device_build(
        self, name: str, loaded: LoadedKernel, kernel: Kernel, device: Device
    ) -> DeviceBuild | None:
        key = (loaded, kernel, device)
        if key not in self._device_builds:
            with self._building(name):
                self._device_builds[key] = self._offloader.build(*key)
        return self._device_builds[key]

    def _build(
        self,
        name: str,
        loaded: LoadedKernel,
        engine: Engine,
        call: KernelCall,
        options: BuildOptions,
    ) -> Build:
        if engine is Engine.MINIMAL and not loaded.is_sure_to_accept(call.arguments):
            engine = Engine.ASSERTING
        key = (loaded, engine, options._replace(asserts=engine is Engine.ASSERTING))
        if key not in self._builds:
            self._builds[key] = self._new_build(name, *key)
        return self._builds[key]

    def _new_build(
        self, name: str, loaded: LoadedKernel, engine: Engine, options: BuildOptions
    ) -> Build:
        with self._building(name):
            if engine is Engine.CODEGEN:
                stored = partial(machine_code.stored_or_new, self.results.disk, loaded)
                return Build(loaded.users_build.key, stored)
            return loaded.minimal_build(options)

    @contextmanager
    def _building(self, name: str) -> Iterator[None]:
        self.announce(Activity(is_running=False, kernel=name))
        try:
            yield
        except OutOfBounds as error:
            raise Failed(Failure(FailureKind.OUT_OF_BOUNDS, str(error), name)) from error
        except CannotWork as error:
            raise Failed(Failure(FailureKind.DIED, str(error), name, str(error))) from error
        except CannotRunHere as error:
            raise Failed(Failure(FailureKind.CANNOT_RUN_HERE, str(error), name)) from error
        except Unsupported as error:
            raise Failed(unsupported(error, name)) from error
        except Exception as error:  # TVM raises many kinds
            if is_out_of_memory(error):
                raise Failed(OUT_OF_MEMORY) from error
            if lacks_toolkit(error):
                reason = f"this machine lacks the GPU's toolkit: {brief(error)}"
                raise Failed(Failure(FailureKind.DEVICE_TROUBLE, reason, name)) from error
            kind = FailureKind.ILL_FORMED if is_kernels_own_fault(error) else FailureKind.NOT_BUILT
            raise Failed(Failure(kind, brief(error), name)) from error
        finally:
            self.announce(Activity(is_running=True))

    def _cached_call(self, name: str, build: Build, call: KernelCall) -> KernelResult:
        def cached(each: KernelCall) -> KernelResult:
            run = partial(self._call, name, build, each)
            return self.results.result(build.key, each, run, save_to_disk=call.is_heavy)

        if call.is_heavy and (blank := with_blank_outputs(call, build.outputs)):
            result = cached(blank)
            if is_filled_in(result, build.outputs):
                return result
        return cached(call)

    def _call(self, name: str, build: Build, call: KernelCall) -> KernelResult:
        if not build.is_made:
            with self._building(name):
                _ = build.compiled
        in_place = InPlaceTensors(self.in_place.is_allowed)
        memory = GuardedMemory(call, in_place.view)
        arguments = [to_tvm_value(argument) for argument in memory.arguments]
        set_scratch_poison(call.poison_byte)
        self.announce(Activity(is_running=True, kernel=name))
        started = time.perf_counter()
        try:
            returned = build.compiled.function(*arguments)
        except Exception as error:
            raise Failed(self._take_failure(name) or raised_when_run(error, name)) from error
        finally:
            seconds = time.perf_counter() - started
            in_place.require_unchanged()  # at once, or a wrong result might be cached
        if out_of_bounds_write := memory.out_of_bounds_write():
            raise Failed(Failure(FailureKind.OUT_OF_BOUNDS, out_of_bounds_write, name))
        # The time limits come from this, and must hold for snapshots that are not vectorized.
        seconds += build.compiled.saved_seconds
        return KernelResult(changes(call, memory.copies), returned, seconds)


def raised_when_run(error: Exception, kernel: str | None = None) -> Failure:
    """Return the failure of a snapshot that raised. Lack of memory is the machine's fault."""
    is_machines = is_out_of_memory(error)
    return OUT_OF_MEMORY if is_machines else Failure.raised(FailureKind.RAISED, error, kernel)


def _options(call: KernelCall) -> BuildOptions:
    """Integer kernels stay at level 0, since LLVM exploits TVM's promise that they never wrap."""
    return BuildOptions(
        opt_level=int(call.is_heavy and call.has_only_floats),
        vectorizes=call.is_heavy and not call.has_overlap,
    )


def _widened(call: KernelCall, values: tuple[Value, ...]) -> KernelCall | None:
    """The call in float64, or None if arguments of different types share memory."""
    arguments, places = list(values), list(call.places)
    for index, (narrow, value, place) in enumerate(
        zip(call.arguments, values, places, strict=True)
    ):
        if isinstance(narrow, Tensor) and isinstance(value, Tensor) and place is not None:
            if getattr(call.arguments[place[0]], "dtype", None) != narrow.dtype:
                return None
            if is_float(narrow.dtype):
                arguments[index] = widened_tensor(value)
                places[index] = (place[0], place[1] * 8 // numpy_dtype(narrow.dtype).itemsize)
    return KernelCall(tuple(arguments), tuple(places), call.poison_byte)
