"""Answers the calls that the VM makes into Python while it runs a Relax snapshot."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import tvm_ffi

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.tensors import Array, Tensor, raw_bytes
from relaywatch.errors import SnapshotRaised, Unsupported
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.compat.arrays import aligned_copy, to_numpy, to_tvm
from relaywatch.ir.compat.registry import find_function, register_function
from relaywatch.ir.compat.values import arrays_in, from_tvm_value, to_tvm_value, with_arrays
from relaywatch.ir.protocol import Runtime
from relaywatch.ir.relax import cuda_graphs
from relaywatch.ir.relax.late_operators import types_of
from relaywatch.ir.relax.nodes import to_type
from relaywatch.ir.relax.probes import AFTER, BEFORE, BEGIN_OPERATOR, END_OPERATOR, IN_PLACE_MARK
from relaywatch.ir.relax.stand_ins import StandIn

if TYPE_CHECKING:
    from relaywatch.ir.relax.program import RelaxProgram

KERNEL, CONSTANT, POISON = "relaywatch.kernel", "relaywatch.constant", "relaywatch.poison"
LATE, OWN_KERNEL = "relaywatch.late_operator", "relaywatch.own_kernel"
EXTERNAL, AS_VALUE = "relaywatch.external", "relaywatch.as_value"
STAND_IN = "relaywatch.stand_in"
_CALLBACKS: dict[str, Callable[..., Any]] = {}
# The VM finds functions by name in one registry, so the callbacks are shared.
_RUNNING: list[_Call] = []


@contextmanager
def answered_by(program: RelaxProgram, runtime: Runtime) -> Iterator[None]:
    """Answer a program's callbacks. Raises a callback's own error, or else `SnapshotRaised`."""
    call = _Call(program, runtime)
    _RUNNING.append(call)
    try:
        yield
    except Exception as error:
        raise call.error or SnapshotRaised(error) from None
    finally:
        _RUNNING.pop()


class _Call:
    """The functions that the VM calls back during one call of a program."""

    def __init__(self, program: RelaxProgram, runtime: Runtime) -> None:
        self._program, self._runtime = program, runtime
        self._inputs: list[list[Tensor]] = []
        self.error: Exception | None = None  # of a callback; TVM does not hand it back intact

    def kernel(self, name: str, *arguments: Any) -> Any:
        return self._runtime.call(str(name), from_tvm_value(arguments))

    def own_kernel(self, name: str, *arguments: Any) -> Any:
        kernel = self._program.own_kernels[name]
        return self._runtime.call(str(name), from_tvm_value(arguments), kernel)

    def external(self, name: str, *arguments: Any) -> Any:
        self._runtime.note_external(_arrays(arguments))
        function = self._program.externals[name]
        assert function is not None
        return function(*arguments)

    def stand_in(self, index: str, *raw_arguments: Any) -> Any:
        assert self._program.stand_ins is not None
        stand_in = self._program.stand_ins.made[int(index)]
        subject = f"the external function {stand_in.name} is not registered"
        return self._made_up(stand_in, subject, from_tvm_value(raw_arguments))

    def _made_up(
        self, stand_in: StandIn, problem: str, arguments: Sequence[Any], settings: str = ""
    ) -> Any:
        self._runtime.note_external(list(arrays_in(tuple(arguments))))
        self._runtime.note_stand_in(problem, f"{types_of(arguments)!r}{settings}")
        return to_tvm_value(stand_in.call(arguments))

    @property
    def graphs(self) -> cuda_graphs.CudaGraphs:
        return self._program.graphs.setdefault(self._runtime, cuda_graphs.CudaGraphs())

    def as_value(self, label: str) -> Callable[..., Any]:
        callback, _, name = label.partition(" ")
        return partial(_CALLBACKS[callback], name)

    def late_operator(self, index: str, *raw_arguments: Any) -> Any:
        call, arguments = self._program.late_calls[int(index)], from_tvm_value(raw_arguments)
        programs, key = self._program.late_programs, (int(index), types_of(arguments))
        if key not in programs:
            with self._runtime.building():
                programs[key] = self._program.program_for(call, arguments)
        if not isinstance(program := programs[key], Unsupported):
            return to_tvm_value(program.call("main", list(arrays_in(arguments)), self._runtime))
        result = to_type(call.ty)
        try:
            dtypes = [leaf.dtype for leaf in result.leaves()]
            arrays = self._runtime.define(operator_of(call), arguments, dtypes)
        except Unsupported as error:
            problem, operator = f"{program}, and {error}", operator_of(call)
            if self._program.stand_ins is None:
                raise Unsupported(problem) from error
            stand_in = StandIn(operator.name, (), result)
            return self._made_up(stand_in, problem, arguments, str(operator))
        return to_tvm_value(tuple(arrays) if result.kind == "tuple" else arrays[0])

    def begin_operator(self, index: str) -> None:
        self._runtime.begin_operator(self._program.operators[int(index)].operator.name)

    def end_operator(self, index: str, raw_result: Any, *raw_arguments: Any) -> Any:
        result, arguments = from_tvm_value(raw_result), from_tvm_value(raw_arguments)
        outputs = list(arrays_in(result))
        operator, site, dtypes = self._program.operators[int(index)]
        kept = self._runtime.end_operator(operator, site, arguments, outputs)
        if any(dtype and a.dtype.name != dtype for a, dtype in zip(kept, dtypes, strict=True)):
            # Some lowerings widen their results. What follows the probe is built for its own type.
            pairs = zip(kept, dtypes, strict=True)
            kept = [
                aligned_copy(a.astype(numpy_dtype(dtype or a.dtype.name))) for a, dtype in pairs
            ]
        return raw_result if kept is outputs else to_tvm_value(with_arrays(result, iter(kept)))

    def constant(self, index: str) -> Any:
        return to_tvm(self._runtime.constant(self._program.constants[int(index)]))

    def poison(self, _label: str, storage: Any, shape: Any, dtype: Any) -> None:
        count = math.prod(shape) * tvm_ffi.dtype(str(dtype)).itemsize
        whole = find_function("vm.builtin.alloc_tensor")
        assert whole is not None
        memory = whole(storage, 0, tvm_ffi.Shape([count]), tvm_ffi.dtype("uint8"))
        raw_bytes(to_numpy(memory))[:] = self._runtime.poison_byte

    def before(self, _label: str, *values: Any) -> None:
        self._inputs.append([self._runtime.read(array) for array in _arrays(values)])

    def after(self, label: str, *values: Any) -> None:
        inputs, outputs = self._inputs.pop(), _arrays(values)
        if label.endswith(IN_PLACE_MARK):
            pairs = list(zip(inputs, outputs, strict=True))
            outputs = [array for old, array in pairs if self._runtime.read(array) != old]
            inputs = [old for old, array in pairs if self._runtime.read(array) == old]
        self._runtime.observe(
            self._program.sites[int(label.rstrip(IN_PLACE_MARK))], inputs, outputs
        )


def _arrays(values: Sequence[Any]) -> list[Array]:
    return list(arrays_in(tuple(map(from_tvm_value, values))))


def _register(name: str, method: Any) -> None:
    def callback(*arguments: Any) -> Any:
        call = _RUNNING[-1]
        try:
            return method(call, *arguments)
        except Exception as error:
            call.error = error
            raise

    _CALLBACKS[name] = callback
    register_function(name, callback)


_register(KERNEL, _Call.kernel)
_register(OWN_KERNEL, _Call.own_kernel)
_register(EXTERNAL, _Call.external)
_register(STAND_IN, _Call.stand_in)
_register(AS_VALUE, _Call.as_value)
_register(CONSTANT, _Call.constant)
_register(LATE, _Call.late_operator)
_register(POISON, _Call.poison)
_register(cuda_graphs.RUN, lambda call, *arguments: call.graphs.run(*arguments))
_register(cuda_graphs.ALLOCATE, lambda call, *arguments: call.graphs.allocate(*arguments))
_register(BEFORE, _Call.before)
_register(AFTER, _Call.after)
_register(BEGIN_OPERATOR, _Call.begin_operator)
_register(END_OPERATOR, _Call.end_operator)
