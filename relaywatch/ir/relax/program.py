"""Builds a Relax snapshot for TVM's VM, with callbacks for its kernels, constants and memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import tvm
from tvm import relax
from tvm.relax import vm_build

from relaywatch.data.graph import Site
from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Tensor
from relaywatch.errors import Unsupported, brief
from relaywatch.ir.compat.errors import missing_function
from relaywatch.ir.compat.registry import find_function, runtime_function
from relaywatch.ir.compat.values import from_tvm_value, to_tvm_value
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import Runtime
from relaywatch.ir.relax import callbacks, cuda_graphs
from relaywatch.ir.relax.late_operators import is_left_over, module_for
from relaywatch.ir.relax.lowering import lower_for_vm, make_sequential
from relaywatch.ir.relax.nodes import (
    callee_name,
    constant_data,
    discard,
    op_name,
    packed_call,
    rebuild,
)
from relaywatch.ir.relax.probes import (
    ProbedCall,
    add_operator_probes,
    add_probes,
)
from relaywatch.ir.relax.stand_ins import StandIns
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import kind_of
from relaywatch.ir.tir.source import save_kernel
from relaywatch.ir.weights import WeightTable

_REPEATABLE = re.compile(r"vm\.builtin\.(?!call_py_func)|relaywatch\.")


class RelaxProgram:
    """Implements `Program` for Relax. Each call of a kernel becomes a callback into Python."""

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
        return packed_call(callbacks.CONSTANT, str(len(self.constants) - 1), [], node.ty)

    def _route(self, binding: Any) -> list[Any]:
        if self.stand_ins is None:
            return self._routed(binding)
        call, routed = binding.value, self._routed(binding)
        if kind_of(call) == "Call" and self._is_unregistered(call.op):
            label = str(self.stand_ins.add(binding))
            value = packed_call(callbacks.STAND_IN, label, list(call.args), binding.var.ty)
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
            return [binding, discard(packed_call(callbacks.POISON, "", [binding.var, size, dtype]))]
        if (replaced := cuda_graphs.without_cuda_graph(call)) is not None:
            return [relax.VarBinding(binding.var, relax.BlockBuilder().normalize(replaced))]
        if is_left_over(call):
            self.late_calls.append(call)
            label, result = str(len(self.late_calls) - 1), binding.var.ty
            return [
                relax.VarBinding(
                    binding.var, packed_call(callbacks.LATE, label, list(call.args), result)
                )
            ]
        if kind_of(call) == "Call" and (callback := self._callback_for(call.op)):
            routed = packed_call(callback, callee_name(call.op), list(call.args), binding.var.ty)
            return [relax.VarBinding(binding.var, routed)]
        return [binding]

    def _as_callback(self, node: Any) -> Any:
        """Replace a kernel that is passed as a value, as those of a paged KV cache are."""
        if (callback := self._callback_for(node)) is None:
            return node
        return packed_call(callbacks.AS_VALUE, f"{callback} {callee_name(node)}", [], node.ty)

    def _callback_for(self, callee: Any) -> str | None:
        """The callback that runs a kernel or external code, or None for any other node."""
        if kind_of(callee) not in ("GlobalVar", "ExternFunc"):
            return None
        name = callee_name(callee)
        if kind_of(callee) == "GlobalVar":
            # The lowering cannot see the snapshot's kernels, and may reuse one's name.
            if not (name in self._view.variables and self._view.variables[name].same_as(callee)):
                return callbacks.KERNEL
            if kind_of(self._view.graph.get(name)) != "ExternFunc":
                return callbacks.OWN_KERNEL if name in self.own_kernels else None
        if _REPEATABLE.match(name):
            return None
        if name in self._kernel_names:
            return callbacks.KERNEL
        if name not in self.externals:
            self.externals[name] = self._find_external(name)
        return None if self.externals[name] is None else callbacks.EXTERNAL

    def _is_foreign(self, node: Any) -> bool:
        """Whether the node names a function outside the IR that may not repeat its results."""
        is_outside = kind_of(node) == "ExternFunc" and self._callback_for(node) != callbacks.KERNEL
        return is_outside and not _REPEATABLE.match(callee_name(node))

    def call(self, function: str, arguments: Sequence[Any], runtime: Runtime) -> Any:
        """Run a function on the VM, with `runtime` answering its callbacks."""
        values = list(map(to_tvm_value, arguments))
        with callbacks.answered_by(self, runtime):
            returned = (runtime_function(function) or self._machine[function])(*values)
        return from_tvm_value(returned)

    @staticmethod
    def program_for(call: Any, arguments: Sequence[Any]) -> RelaxProgram | Unsupported:
        """Return a program of one call whose types are known only now, or why there is none."""
        problem = f"TVM cannot lower {op_name(call)} for these arguments"
        try:
            program = RelaxProgram(module_for(call, arguments), WeightTable(()))
        except Exception as error:  # generated inputs may not suit an operator that has no types
            return Unsupported(f"{problem} ({brief(error)})")
        return Unsupported(problem) if program.late_calls else program
