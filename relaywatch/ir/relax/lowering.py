"""The minimal lowering of a Relax snapshot: only the passes that the VM cannot do without."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax
from tvm.relax import transform

from relaywatch.ir.relax.legalize import legalize
from relaywatch.ir.relax.nodes import bindings_of, callee_name, op_name
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import attribute, kind_of

_SHAPE_CHECKS = ("vm.builtin.check_", "vm.builtin.match_", "vm.builtin.alloc_shape_heap")


def make_sequential(module: Any) -> Any:
    """Remove dataflow blocks and purity checks, so that probes can be inserted anywhere."""
    functions = {}
    for variable, function in module.functions.items():
        if attribute(function, "Codegen") is not None:
            # It is meant for an external compiler, but its body says what it computes.
            function = function.without_attr("Codegen")
        functions[variable] = function
    module = tvm.IRModule(functions, global_infos=module.global_infos)
    return _apply(module, [transform.ToNonDataflow(), transform.RemovePurityChecking()])


def lower_for_vm(module: Any) -> Any:
    """Lower a module from `make_sequential` until the VM's code generator accepts it."""
    passes = [
        transform.LambdaLift(),
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        legalize,
        transform.RemovePurityChecking(),
        transform.CallTIRRewrite(),
        transform.LowerAllocTensor(),
        transform.LowerRuntimeBuiltin(),
    ]
    if not has_lowered_shapes(module):  # which cannot be done twice
        passes += [transform.ComputePrimValue(), transform.VMShapeLower()]
    return _apply(module, [*passes, transform.AttachGlobalSymbol()])


def _apply(module: Any, passes: list[Any]) -> Any:
    with host_target(0):
        for step in passes:
            module = step(module)
    return module


def has_lowered_shapes(module: Any) -> bool:
    """Whether `VMShapeLower` has been applied."""
    for function in module.functions.values():
        for binding in bindings_of(function.body) if isinstance(function, relax.Function) else ():
            call = binding.value
            if kind_of(call) == "Call":
                with_context = op_name(call) == "relax.call_builtin_with_ctx"
                if callee_name(call.args[0] if with_context else call.op).startswith(_SHAPE_CHECKS):
                    return True
    return False
