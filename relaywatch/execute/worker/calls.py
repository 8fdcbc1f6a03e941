"""Makes the calls of one run: prepares their arguments, and keeps the objects that they return."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from relaywatch.data.execution import Call, CallResult
from relaywatch.data.tensors import (
    Computed,
    LazyInputs,
    LazyOutputs,
    Narrowed,
    Returned,
    Shape,
    Tensor,
    Uninitialised,
    Value,
    leaves,
    raw_bytes,
)
from relaywatch.errors import SnapshotRaised
from relaywatch.execute.jobs import RunProgram
from relaywatch.execute.worker.operators import OperatorDispatcher
from relaywatch.ir.compat.arrays import aligned_empty
from relaywatch.ir.compat.registry import find_function, register_function, remove_function
from relaywatch.ir.compat.values import arrays_in, from_tvm_value, to_tvm_value, with_arrays
from relaywatch.ir.protocol import Program

# What answers each registered function of a lazy transform now. A VM looks them up only once.
_LAZY_FUNCTIONS: dict[str, Callable[..., Any]] = {}


@contextmanager
def lazy_functions_registered(job: RunProgram) -> Iterator[None]:
    """Register the functions through which the job's lazy transforms get and set their weights."""
    lazy = (value for value in job.values() if isinstance(value, LazyInputs | LazyOutputs))
    with ExitStack() as stack:
        for name in {value.function for value in lazy if value.function}:
            if (earlier := find_function(name)) is None:
                stack.callback(remove_function, name)
            else:
                stack.callback(register_function, name, earlier)
            register_function(name, partial(_call_lazy_function, name))
        stack.callback(_LAZY_FUNCTIONS.clear)
        yield


def _call_lazy_function(name: str, *arguments: Any) -> Any:
    return _LAZY_FUNCTIONS[name](*arguments)


class Caller:
    """Makes a job's calls in turn. `objects` has what each earlier call returned, by its key."""

    def __init__(
        self,
        job: RunProgram,
        program: Program,
        runtime: OperatorDispatcher,
        objects: dict[int, list[Any]],
    ) -> None:
        self._job, self._program, self._runtime, self._objects = job, program, runtime, objects
        self._computed: dict[str, Any] = {}

    def result(self, call: Call) -> CallResult:
        """Make one call."""
        runtime, self._computed = self._runtime, {}
        runtime.poison_byte, runtime.events = call.poison_byte, []
        runtime.corrections = dict(self._job.corrections if call is self._job.calls[-1] else ())
        runtime.kernel_calls = [] if self._job.record_kernel_calls else None
        returned, arguments = self._call(call.function or self._job.entry, call.arguments)
        runtime.call_number += 1
        found = [leaf for leaf in leaves(returned) if leaf is not None]
        outputs = list(map(self._output, found))
        pairs = zip(found, outputs, strict=True)
        self._objects[call.key] = [leaf for leaf, output in pairs if output is None]
        return CallResult(
            tuple(output for output in outputs if output is not None),
            tuple(runtime.read(a) if isinstance(a, np.ndarray) else None for a in arguments),
            tuple(runtime.events),
            tuple(runtime.kernel_calls or ()),
            opaque_outputs=outputs.count(None),
            returned=None if self._job.driver is None else self._as_value(returned, call.key),
        )

    def _call(self, function: str, values: Sequence[Value]) -> tuple[Any, list[Any]]:
        """Returns the function's results, whether it returns or sets them, and its arguments."""
        outputs: dict[int, Any] = {}
        arguments = []
        for value in values:
            if not isinstance(value, LazyInputs | LazyOutputs):
                arguments.append(self._materialise(value))
                continue
            if isinstance(value, LazyInputs):
                callback = partial(_get_input, self._materialise(value.arguments))
            else:
                callback = partial(self._set_output, outputs)
            if value.function is None:
                arguments.append(callback)
            else:
                _LAZY_FUNCTIONS[value.function] = callback
        returned = self._program.call(function, arguments, self._runtime)
        if any(isinstance(value, LazyOutputs) for value in values):
            returned = tuple(map(outputs.get, range(max(outputs, default=-1) + 1)))
            if len(returned) == 1 and isinstance(returned[0], tuple):
                returned = returned[0]  # a tuple that is bound to a variable is set whole
        return returned, arguments

    def _set_output(self, outputs: dict[int, Any], *arguments: Any) -> tuple[()]:
        value = from_tvm_value(arguments[-1])
        # The function may reuse the memory as soon as it has handed a tensor over.
        outputs[arguments[-2]] = with_arrays(value, map(self._runtime.copy, arrays_in(value)))
        return ()

    def _materialise(self, value: Value) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._materialise, value))
        if isinstance(value, Uninitialised):
            array = aligned_empty(value.shape, value.dtype)
            raw_bytes(array)[:] = self._runtime.poison_byte
            return array
        if isinstance(value, Narrowed):
            return self._runtime.argument(value.tensor, value.dtype)
        if isinstance(value, Computed):
            if value.function not in self._computed:
                self._computed[value.function] = self._call(value.function, value.arguments)[0]
            return _member(self._computed[value.function], value.index, value.function)
        if isinstance(value, Returned):
            return _member(self._objects.get(value.call, ()), value.index, "an earlier call")
        return self._runtime.argument(value, value.dtype) if isinstance(value, Tensor) else value

    def _output(self, leaf: Any) -> Tensor | None:
        if isinstance(leaf, np.ndarray):
            return self._runtime.read(leaf)
        if isinstance(leaf, Shape):
            return Tensor.of(np.array(leaf.dims, np.int64))
        if isinstance(leaf, str):
            return Tensor.of(np.frombuffer(leaf.encode(), np.uint8))
        return Tensor.of(np.array(leaf)) if isinstance(leaf, bool | int | float) else None

    def _as_value(self, returned: Any, key: int) -> Value:
        if isinstance(returned, tuple):
            return tuple(self._as_value(member, key) for member in returned)
        for index, kept in enumerate(self._objects[key]):
            if kept is returned:
                return Returned(key, index)
        value: Value = Tensor.of(returned) if isinstance(returned, np.ndarray) else returned
        return value


def _get_input(inputs: Sequence[Any], *arguments: Any) -> Any:
    """The index is the last integer among the arguments. A name may follow it."""
    return to_tvm_value(inputs[[a for a in arguments if isinstance(a, int)][-1]])


def _member(results: Sequence[Any], index: int, source: str) -> Any:
    if index >= len(results):
        raise SnapshotRaised(IndexError(f"{source} gives too few results"))
    return results[index]
