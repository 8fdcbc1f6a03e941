"""Runs a Relax snapshot on TVM's VM, with its kernels, constants and memory served by a runtime."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import tvm
import tvm_ffi
from tvm import relax
from tvm.relax import vm_build

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.graph import Site
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Array, Tensor, raw_bytes
from relaywatch.errors import SnapshotRaised, Unsupported, brief
from relaywatch.ir.attributes import operator_of
from relaywatch.ir.compat.arrays import aligned_copy, to_numpy, to_tvm
from relaywatch.ir.compat.errors import missing_function
from relaywatch.ir.compat.registry import find_function, register_function, runtime_function
from relaywatch.ir.compat.values import arrays_in, from_tvm_value, to_tvm_value, with_arrays
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import Runtime
from relaywatch.ir.relax import cuda_graphs
from relaywatch.ir.relax.late_operators import is_left_over, module_for, types_of
from relaywatch.ir.relax.lowering import lower_for_vm, make_sequential
from relaywatch.ir.relax.nodes import (
    callee_name,
    constant_data,
    discard,
    op_name,
    packed_call,
    rebuild,
    to_type,
)
from relaywatch.ir.relax.probes import (
    AFTER,
    BEFORE,
    BEGIN_OPERATOR,
    END_OPERATOR,
    IN_PLACE_MARK,
    ProbedCall,
    add_operator_probes,
    add_probes,
)
from relaywatch.ir.relax.stand_ins import StandIn, StandIns
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import kind_of
from relaywatch.ir.tir.source import save_kernel
from relaywatch.ir.weights import WeightTable

_KERNEL, _CONSTANT, _POISON = "relaywatch.kernel", "relaywatch.constant", "relaywatch.poison"
_LATE, _OWN_KERNEL = "relaywatch.late_operator", "relaywatch.own_kernel"
_EXTERNAL, _AS_VALUE = "relaywatch.external", "relaywatch.as_value"
_STAND_IN = "relaywatch.stand_in"
_CALLBACKS: dict[str, Callable[..., Any]] = {}
_REPEATABLE = re.compile(r"vm\.builtin\.(?!call_py_func)|relaywatch\.")


class RelaxProgram:
    """Implements `Program` for Relax. Each call of a kernel becomes a callback into Python."""

    # The VM finds functions by name in one registry, so the callbacks are shared.
    running: ClassVar[list[_Call]] = []

    def __init__(
        self,
        module: Any,
        weights: WeightTable,
        *,
        traced: bool = False,
        checks_operators: bool = False,
        kernel_names: frozenset[str] = frozenset(),
        find_external: Callable[[str], Callable[..., Any] | None] = lambda _: None,
        stands_in: bool = False,
    ) -> None:
        self.stand_ins = StandIns() if stands_in else None
        module = make_sequential(module)
        self.sites: list[Site] = []
        if traced:
            module, self.sites = add_probes(module)
        self.operators: list[ProbedCall] = []
        if checks_operators:
            module, self.operators = add_operator_probes(module)
        view = ModuleView.of(lower_for_vm(module))
        self.own_kernels: dict[str, Kernel] = {
            name: save_kernel(function, view.kernels)[0] for name, function in view.kernels.items()
        }
        self._kernel_names, self._find_external = kernel_names, find_external
        self.externals: dict[str, Callable[..., Any] | None] = {}
        self.calls_out = any(map(self._is_foreign, view.graph.values()))
        self.constants: list[Tensor] = []
        self.late_calls: list[Any] = []
        self.late_programs: dict[Hashable, RelaxProgram | Unsupported] = {}
        self.graphs: WeakKeyDictionary[Runtime, cuda_graphs.CudaGraphs] = WeakKeyDictionary()
        self._weights = weights
        self._view = view
        functions = {
            view.variables[name]: rebuild(
                rebuild(function, self._detach, self._route), self._as_callback
            )
            for name, function in view.graph.items()
        }
        builder = relax.ExecBuilder()
        detached = tvm.IRModule(functions, global_infos=view.global_infos)
        vm_build._vmcodegen(builder, detached, "bytecode")
        executable = vm_build._vmlink(builder, host_target(0))
        # Given the executable and not its module, the VM would run a C compiler needlessly.
        # The pooled allocator would hand back memory that still holds the last right answer.
        devices = [tvm.cpu()] * max(1, len((view.global_infos or {}).get("vdevice", ())))
        try:
            self._machine = relax.VirtualMachine(executable.mod, devices, memory_cfg="naive")
        except RuntimeError as error:
            if missing := missing_function(error):
                problem = f"it calls the external function {missing}, which is not registered"
                raise Unsupported(problem) from error
            raise

    def _detach(self, node: Any) -> Any:
        """Replace a constant by a callback. The VM would share it with every later run."""
        data = constant_data(node)
        if data is None:
            return node
        self.constants.append(self._weights.value_of(data))
        return packed_call(_CONSTANT, str(len(self.constants) - 1), [], node.ty)

    def _route(self, binding: Any) -> list[Any]:
        if self.stand_ins is None:
            return self._routed(binding)
        call, routed = binding.value, self._routed(binding)
        if kind_of(call) == "Call" and self._is_unregistered(call.op):
            label = str(self.stand_ins.add(binding))
            value = packed_call(_STAND_IN, label, list(call.args), binding.var.ty)
            routed = [relax.VarBinding(binding.var, value)]
        self.stand_ins.note(binding)
        return routed

    def _is_unregistered(self, callee: Any) -> bool:
        is_outside = self._is_foreign(callee) and self._callback_for(callee) is None
        return is_outside and find_function(callee_name(callee)) is None

    def _routed(self, binding: Any) -> list[Any]:
        call = binding.value
        parts = [call.op, *call.args] if kind_of(call) == "Call" else [call]
        self.calls_out |= any(map(self._is_foreign, parts))
        if op_name(call) == "relax.vm.alloc_storage":
            size, _, dtype = list(call.args)[:3]
            return [binding, discard(packed_call(_POISON, "", [binding.var, size, dtype]))]
        if (replaced := cuda_graphs.without_cuda_graph(call)) is not None:
            return [relax.VarBinding(binding.var, relax.BlockBuilder().normalize(replaced))]
        if is_left_over(call):
            self.late_calls.append(call)
            label, result = str(len(self.late_calls) - 1), binding.var.ty
            return [
                relax.VarBinding(binding.var, packed_call(_LATE, label, list(call.args), result))
            ]
        if kind_of(call) == "Call" and (callback := self._callback_for(call.op)):
            routed = packed_call(callback, callee_name(call.op), list(call.args), binding.var.ty)
            return [relax.VarBinding(binding.var, routed)]
        return [binding]

    def _as_callback(self, node: Any) -> Any:
        """Replace a kernel that is passed as a value, as those of a paged KV cache are."""
        if (callback := self._callback_for(node)) is None:
            return node
        return packed_call(_AS_VALUE, f"{callback} {callee_name(node)}", [], node.ty)

    def _callback_for(self, callee: Any) -> str | None:
        """The callback that runs a kernel or external code, or None for any other node."""
        if kind_of(callee) not in ("GlobalVar", "ExternFunc"):
            return None
        name = callee_name(callee)
        if kind_of(callee) == "GlobalVar":
            # The lowering cannot see the snapshot's kernels, and may reuse one's name.
            if not (name in self._view.variables and self._view.variables[name].same_as(callee)):
                return _KERNEL
            if kind_of(self._view.graph.get(name)) != "ExternFunc":
                return _OWN_KERNEL if name in self.own_kernels else None
        if _REPEATABLE.match(name):
            return None
        if name in self._kernel_names:
            return _KERNEL
        if name not in self.externals:
            self.externals[name] = self._find_external(name)
        return None if self.externals[name] is None else _EXTERNAL

    def _is_foreign(self, node: Any) -> bool:
        """Whether the node names a function outside the IR that may not repeat its results."""
        is_outside = kind_of(node) == "ExternFunc" and self._callback_for(node) != _KERNEL
        return is_outside and not _REPEATABLE.match(callee_name(node))

    def call(self, function: str, arguments: Sequence[Any], runtime: Runtime) -> Any:
        """Run a function on the VM, with `runtime` answering its callbacks."""
        call, values = _Call(self, runtime), list(map(to_tvm_value, arguments))
        RelaxProgram.running.append(call)
        try:
            returned = (runtime_function(function) or self._machine[function])(*values)
        except Exception as error:
            raise call.error or SnapshotRaised(error) from None
        finally:
            RelaxProgram.running.pop()
        return from_tvm_value(returned)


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
                programs[key] = _program_for(call, arguments)
        if isinstance(program := programs[key], RelaxProgram):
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


def _program_for(call: Any, arguments: Sequence[Any]) -> RelaxProgram | Unsupported:
    problem = f"TVM cannot lower {op_name(call)} for these arguments"
    try:
        program = RelaxProgram(module_for(call, arguments), WeightTable(()))
    except Exception as error:  # generated inputs may not suit an operator that has no types
        return Unsupported(f"{problem} ({brief(error)})")
    return Unsupported(problem) if program.late_calls else program


def _arrays(values: Sequence[Any]) -> list[Array]:
    return list(arrays_in(tuple(map(from_tvm_value, values))))


def _register(name: str, method: Any) -> None:
    def callback(*arguments: Any) -> Any:
        call = RelaxProgram.running[-1]
        try:
            return method(call, *arguments)
        except Exception as error:
            call.error = error
            raise

    _CALLBACKS[name] = callback
    register_function(name, callback)


_register(_KERNEL, _Call.kernel)
_register(_OWN_KERNEL, _Call.own_kernel)
_register(_EXTERNAL, _Call.external)
_register(_STAND_IN, _Call.stand_in)
_register(_AS_VALUE, _Call.as_value)
_register(_CONSTANT, _Call.constant)
_register(_LATE, _Call.late_operator)
_register(_POISON, _Call.poison)
_register(cuda_graphs.RUN, lambda call, *arguments: call.graphs.run(*arguments))
_register(cuda_graphs.ALLOCATE, lambda call, *arguments: call.graphs.allocate(*arguments))
_register(BEFORE, _Call.before)
_register(AFTER, _Call.after)
_register(BEGIN_OPERATOR, _Call.begin_operator)
_register(END_OPERATOR, _Call.end_operator)
