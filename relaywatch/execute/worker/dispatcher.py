"""The runtime that a graph runs on in a worker. It dispatches kernels, and sees every tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from relaywatch.data.branches import Branch, Gaps
from relaywatch.data.device import Device
from relaywatch.data.dtypes import is_float, narrowest, numpy_dtype
from relaywatch.data.execution import (
    PLAIN,
    POISON_BYTES,
    CallResult,
    FloatConstant,
    KernelCall,
    KernelResult,
    Run,
    UndefinedKind,
    UndefinedOperation,
    Variation,
)
from relaywatch.data.graph import Event, Site
from relaywatch.data.made_up import make_up
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Array, Tensor, Value, digest_of
from relaywatch.execute.failure import Failed, Failure, FailureKind
from relaywatch.execute.messages import Activity
from relaywatch.execute.worker.guarded_memory import places_of
from relaywatch.execute.worker.kernels import KernelRunner
from relaywatch.execute.worker.perturb import is_unrounded, perturbed_tensor, widened_tensor
from relaywatch.ir.compat.arrays import aligned_copy, aligned_empty
from relaywatch.ir.compat.nodes import structural_hash
from relaywatch.ir.tir.analysis.uses import ParameterUses
from relaywatch.ir.tir.kernel import load
from relaywatch.ir.tir.nodes import is_packed

_CANNOT_BE_RUN = (FailureKind.NOT_BUILT, FailureKind.UNSUPPORTED)
_LACKS_SUPPORT = (*_CANNOT_BE_RUN, FailureKind.NEEDS_GPU)
_LARGEST_EXACT_CONSTANT = 16  # scales, bounds and the like are not perturbed


class RunStatistics:
    """Collects the precision and the cost of a run, from its kernels and constants."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._narrowest: str | None = None
        self._constants: set[FloatConstant] = set()
        self._widened = self._narrow = 0
        self._undefined: dict[UndefinedKind, UndefinedOperation] = {}
        self._has_unchecked_kernels = False
        self._branches: dict[Branch, Gaps] = {}
        self._calls: Counter[str] = Counter()
        self._simulated: Counter[str] = Counter()
        self._type_mismatches: frozenset[str] = frozenset()
        self.calls_out = False
        self.kernels: set[str] = set()
        self.call_digests: set[str] = set()
        self.stand_ins: set[tuple[str, str]] = set()

    def add_kernel(self, name: str, kernel: Kernel, result: KernelResult) -> None:
        """Count one call of a kernel."""
        contents = load(kernel).contents
        self.calls_out |= load(kernel).calls_out
        self._seconds += result.seconds
        self._narrowest = narrowest([self._narrowest, contents.narrowest_rounding])
        self._constants |= _literals(kernel)
        self._type_mismatches |= contents.type_mismatches
        self._has_unchecked_kernels |= not load(kernel).can_be_instrumented
        for operation in result.undefined:
            self.add_undefined(operation)
        for branch, gaps in result.branches:
            self._branches[replace(branch, kernel=name, call=self._calls[name])] = gaps
        self._calls[name] += 1
        if result.is_simulated:
            self._simulated.update(
                dict.fromkeys(load(kernel).callee_names, 0), **{name: result.stores}
            )
        if result.is_widened:
            self._widened += 1
        elif any(map(is_float, contents.dtypes)) and contents.narrowest_rounding:
            self._narrow += 1

    def add_undefined(self, operation: UndefinedOperation) -> None:
        """Note an undefined operation, if it is the first of its kind."""
        self._undefined.setdefault(operation.kind, operation)

    def add_definition(self, dtypes: Sequence[str], *, is_widened: bool) -> None:
        """Count one call of an operator that ran by its definition, and gave these types."""
        self._narrowest = narrowest([self._narrowest, *dtypes])
        self._widened += is_widened

    def add_external(self, dtypes: Sequence[str]) -> None:
        """Count one call of external code, which rounds to these types even in a float64 run."""
        self._narrowest = narrowest([self._narrowest, *dtypes])
        self._narrow += any(map(is_float, dtypes))

    def add_constant(self, tensor: Tensor) -> None:
        """Count a constant that the graph uses."""
        if is_float(tensor.dtype):
            is_exact = tensor.size <= _LARGEST_EXACT_CONSTANT and bool(
                is_unrounded(tensor.array).all()
            )
            self._constants.add(FloatConstant(tensor.dtype, tensor.blob.digest, is_exact))

    def run_of(self, calls: Sequence[CallResult]) -> Run:
        """Return the `Run` that these calls make up."""
        constants = frozenset(self._constants)
        return Run(
            tuple(calls),
            self._seconds,
            self._narrowest,
            constants,
            self._widened,
            self._narrow,
            self.calls_out,
            frozenset(self.kernels),
            self._undefined,
            self._has_unchecked_kernels,
            self._branches,
            frozenset(self.call_digests),
            stand_ins=frozenset(self.stand_ins),
            simulated=dict(self._simulated),
            type_mismatches=self._type_mismatches,
        )


@lru_cache(4096)
def _literals(kernel: Kernel) -> frozenset[FloatConstant]:
    return frozenset(
        FloatConstant(dtype, text, bool(is_unrounded(np.array(float(text), numpy_dtype(dtype)))))
        for dtype, text in load(kernel).contents.float_literals
    )


class Dispatcher:
    """The part of `ir.protocol.Runtime` that concerns kernels and memory.

    A wide run leaves the program and its memory as they are. Each result is rounded into its usual
    place, and its float64 value is kept beside it for as long as that place is not overwritten.
    """

    def __init__(
        self,
        runner: KernelRunner,
        kernels: Mapping[str, Kernel],
        variation: Variation,
        device: Device | None,
    ) -> None:
        self._device = device
        self._runner, self._kernels, self._variation = runner, kernels, variation
        self._constants: dict[Tensor, Array] = {}
        self._unrounded: dict[int, tuple[Tensor, Tensor]] = {}
        self.statistics = RunStatistics()
        self.poison_byte = POISON_BYTES[0]
        self.stands_in = False  # for a kernel that cannot be built
        self.events: list[Event] = []
        self.corrections: Mapping[int, Sequence[Tensor]] = {}  # by the number of an event
        self.kernel_calls: list[tuple[str, KernelCall]] | None = None

    def call(self, name: str, arguments: Sequence[Any], kernel: Kernel | None = None) -> Any:
        """Run a kernel on arrays and scalars, and write its results into the arrays."""
        own, kernel = kernel, kernel or self._kernels.get(name)
        if kernel is None:
            raise Failed(Failure(FailureKind.ILL_FORMED, "it calls a kernel that it lacks", name))
        values = tuple(_value_of(argument, name) for argument in arguments)
        call = KernelCall(values, places_of(arguments), self.poison_byte)
        if own is None:
            self.statistics.kernels |= {name, *load(kernel).callee_names}
            if self.kernel_calls is not None:
                self.kernel_calls.append((name, call))
        wide = tuple(
            self._widest(array, value) if isinstance(value, Tensor) else value
            for array, value in zip(arguments, values, strict=True)
        )
        digest, variation = _digest(kernel, values), self._variation
        stays_narrow = digest in variation.narrow_calls and wide == values
        if stays_narrow:
            variation = replace(variation, wide=False)
        try:
            kernel, result = self._run(name, kernel, call, variation, wide)
        except Failed as error:
            if own or not (self.stands_in and error.failure.kind in _CANNOT_BE_RUN):
                raise
            return self._stand_in(name, kernel, arguments, error)
        self.statistics.call_digests.add(digest)
        if not stays_narrow:
            self.statistics.add_kernel(name, kernel, result)
        for array, written in zip(arguments, result.written, strict=True):
            if written is not None:
                self._write(array, written)
        return result.returned

    def _run(
        self, name: str, kernel: Kernel, call: KernelCall, variation: Variation, wide: Any
    ) -> tuple[Kernel, KernelResult]:
        """Runs a kernel, or else its version from before it had threads. Returns which ran."""
        try:
            return kernel, self._runner.run(name, kernel, call, variation, self._device, wide)
        except Failed as error:
            if kernel.unscheduled is None or error.failure.kind not in _LACKS_SUPPORT:
                raise
            return self._run(name, kernel.unscheduled, call, variation, wide)

    def _stand_in(self, name: str, kernel: Kernel, arguments: Sequence[Any], error: Failed) -> None:
        """Makes up what a kernel writes. If that does not show, it is its last tensor."""
        function = load(kernel).function
        tensors = [at for at, argument in enumerate(arguments) if isinstance(argument, np.ndarray)]
        if is_packed(function) or not tensors:
            raise error
        accesses = ParameterUses(function).accesses()
        outputs = [at for at in tensors if accesses[at : at + 1] == ["out"]] or tensors[-1:]
        inputs = [arguments[at] for at in tensors if at not in outputs]
        make_up(inputs, [arguments[at] for at in outputs])
        self.note_external([arguments[at] for at in tensors])
        shapes = [getattr(argument, "shape", argument) for argument in arguments]
        code = structural_hash(function.body, map_free_vars=True)
        problem = f"kernel {name} cannot be built ({error.failure.reason})"
        self.note_stand_in(problem, f"{code} {shapes}")
        self.statistics.kernels.discard(name)

    def _write(self, array: Array, written: Tensor) -> None:
        with np.errstate(all="ignore"):
            array[...] = written.array
        if written.dtype == array.dtype.name or not (
            self._variation.wide and is_float(written.dtype)
        ):
            self._unrounded.pop(array.ctypes.data, None)
        else:
            self._unrounded[array.ctypes.data] = (Tensor.of(array), written)

    def _widest(self, array: Array, now: Tensor) -> Tensor:
        rounded, unrounded = self._unrounded.get(array.ctypes.data, (None, now))
        if rounded is None or (rounded.blob, rounded.dtype) != (now.blob, now.dtype):
            return now
        return Tensor(unrounded.blob, now.shape, unrounded.dtype)  # it may have been reshaped

    @contextmanager
    def building(self) -> Iterator[None]:
        """Mark a `with` block as compiling, whose time and crashes are not the snapshot's own."""
        self._runner.announce(Activity(is_running=False))
        yield
        self._runner.announce(Activity(is_running=True))

    def constant(self, tensor: Tensor) -> Array:
        """Return this run's writable copy of a constant, perturbed if the variation says so."""
        if tensor not in self._constants:
            self.statistics.add_constant(tensor)
            is_moved = tensor.size > _LARGEST_EXACT_CONSTANT and not self._variation.wide
            variation = self._variation if is_moved else PLAIN
            self._constants[tensor] = self._writable(perturbed_tensor(tensor, variation))
        return self._constants[tensor]

    def argument(self, tensor: Tensor, dtype: str) -> Array:
        """Return a copy of an input as `dtype`, perturbed if the variation says so.

        A float64 run also keeps its unrounded value.
        """
        variation = self._variation
        if dtype == tensor.dtype and not variation.perturbation:
            return self._writable(tensor)
        array = aligned_empty(tensor.shape, dtype)
        if variation.wide and is_float(dtype):
            tensor = widened_tensor(tensor)
        self._write(array, perturbed_tensor(tensor, variation))
        return array

    def _writable(self, tensor: Tensor) -> Array:
        view = self._runner.in_place.view(tensor)
        return aligned_copy(tensor.array) if view is None else view

    def copy(self, array: Array) -> Array:
        """Return a copy of an array, which keeps its float64 value if that is known."""
        copy = aligned_empty(array.shape, array.dtype.name)
        self._write(copy, self.read(array))
        return copy

    def note_external(self, arrays: Sequence[Array]) -> None:
        """Count one call of external code on these arrays."""
        self.statistics.add_external([array.dtype.name for array in arrays])

    def note_stand_in(self, problem: str, call: str) -> None:
        """Note why results were made up. `call` tells apart the calls that could differ."""
        self.statistics.stand_ins.add((problem, call))

    def read(self, array: Array) -> Tensor:
        """Return what an array holds, in float64 if that value is known."""
        return self._widest(array, Tensor.of(array))

    def observe(self, site: Site, inputs: Sequence[Tensor], outputs: Sequence[Array]) -> None:
        """Record that a site was executed, after any correction of its results."""
        for array, right in zip(outputs, self.corrections.get(len(self.events), ()), strict=False):
            self._write(array, right)
        self.events.append(Event(site, tuple(inputs), tuple(map(self.read, outputs))))


def _digest(kernel: Kernel, arguments: Sequence[Value]) -> str:
    parts = [(a.blob.digest, a.shape) if isinstance(a, Tensor) else a for a in arguments]
    return digest_of(ascii([kernel.source.digest, *parts]).encode())


def _value_of(argument: Any, kernel: str) -> Value:
    if isinstance(argument, np.ndarray):
        return Tensor.of(argument)
    if argument is None or isinstance(argument, bool | int | float):
        return argument
    reason = f"a kernel takes a {type(argument).__name__}, which is neither a tensor nor a number"
    raise Failed(Failure(FailureKind.UNSUPPORTED, reason, kernel))
