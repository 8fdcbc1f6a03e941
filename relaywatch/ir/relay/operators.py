"""Compiles one Relay operator by itself, on the default schedule and with no optimising pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm import autotvm, relay, te, topi

from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Tensor
from relaywatch.errors import Unsupported, brief
from relaywatch.ir.compat.arrays import aligned_copy, to_tvm, tvm_dtype_name
from relaywatch.ir.compat.relay import compile_engine
from relaywatch.ir.compat.values import arrays_in
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.source import save_kernel

# These have no compute rule on the CPU. TVM's expansion into other operators defines them.
_NORMS = ("nn.layer_norm", "nn.instance_norm", "nn.group_norm", "nn.l2_normalize")
_CACHED_OPERATORS = 8192


@dataclass(frozen=True)
class Compiled:
    """An operator as one kernel."""

    kernel: Kernel
    result: Any  # the type


@dataclass(frozen=True)
class Expanded:
    """An operator as a function of its arguments, made of operators that can be compiled."""

    function: Any


@dataclass(frozen=True)
class Dynamic:
    """An operator whose result's shape depends on values, so that the Relay VM has to run it."""

    run: Callable[..., Any]


Operator: TypeAlias = Compiled | Expanded | Dynamic | Unsupported
_OPERATORS: dict[Hashable, Operator] = {}


def operator_key(call: Any, attrs_text: str, arguments: tuple[Any, ...]) -> Hashable:
    """Return a key that is equal for calls which can share a compiled operator."""
    fixed = [Tensor.of(array) for array in arrays_in(arguments[1:]) if _is_fixed(call, array)]
    return str(call.op.name), attrs_text, _shapes(arguments), tuple(fixed)


def known_operator(key: Hashable) -> Operator | None:
    """Return the operator that was made for this key, if it is still cached."""
    return _OPERATORS.get(key)


def make_operator(key: Hashable, call: Any, arguments: tuple[Any, ...]) -> Operator:
    """Compile the operator for these arguments, and cache it, or why it cannot be."""
    autotvm.GLOBAL_SCOPE.silent = True
    try:
        operator = _make(call, arguments)
    except Exception as error:  # compute rules are Python, and raise anything
        operator = Unsupported(f"{call.op.name} could not be built by itself: {brief(error)}")
    if len(_OPERATORS) >= _CACHED_OPERATORS:
        _OPERATORS.clear()
    _OPERATORS[key] = operator
    return operator


def _shapes(value: Any) -> Hashable:
    return tuple(map(_shapes, value)) if isinstance(value, tuple) else (value.shape, value.dtype)


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return relay.TupleType(list(map(_type_of, value)))
    return relay.TensorType(value.shape, tvm_dtype_name(value.dtype))


def _is_fixed(call: Any, value: Any) -> bool:
    """The expansion of a quantized operator reads its scales and zero points as constants."""
    is_small = all(np.ndim(array) <= 1 for array in arrays_in(value))
    return is_small and str(call.op.name).startswith("qnn.")


def _as_expression(value: Any) -> Any:
    if isinstance(value, tuple):
        return relay.Tuple(list(map(_as_expression, value)))
    return relay.Constant(to_tvm(aligned_copy(value)))


def _make(call: Any, arguments: tuple[Any, ...]) -> Operator:
    name = str(call.op.name)
    parameters = [relay.var(f"p{index}", _type_of(a)) for index, a in enumerate(arguments)]
    operands = [
        _as_expression(value) if index and _is_fixed(call, value) else parameters[index]
        for index, value in enumerate(arguments)
    ]
    if name == "qnn.concatenate":  # its expansion needs to see each member
        members = range(len(arguments[0]))
        operands[0] = relay.Tuple([relay.TupleGetItem(parameters[0], at) for at in members])
    body = relay.Call(call.op, operands, call.attrs)
    has_rule = call.op.get_attr("FTVMStrategy") is not None
    if name == "nn.batch_norm" and not has_rule:
        body = relay.Tuple([relay.TupleGetItem(body, 0), *parameters[3:]])
    infer_types = relay.transform.InferType()
    module = infer_types(tvm.IRModule.from_expr(relay.Function(parameters, body)))
    if name.startswith("qnn.") or name in _NORMS or not has_rule:
        is_quantized = name.startswith("qnn.")
        expand = (
            relay.qnn.transform.CanonicalizeOps
            if is_quantized
            else relay.transform.SimplifyInference
        )
        with host_target(0):
            expanded = infer_types(expand()(module))["main"]
        if tvm.ir.structural_equal(expanded, module["main"]):
            raise NotImplementedError("it has no compute rule")
        return Expanded(expanded)
    result = module["main"].body.checked_type
    if relay.ty.is_dynamic(result):
        with tvm.transform.PassContext(opt_level=1):  # the VM cannot compile at level 0
            return Dynamic(
                relay.create_executor("vm", module, tvm.cpu(), host_target(0)).evaluate()
            )
    return Compiled(_kernel(call, arguments, result), result)


def _kernel(call: Any, arguments: tuple[Any, ...], result: Any) -> Kernel:
    inputs = [te.placeholder(a.shape, tvm_dtype_name(a.dtype)) for a in arrays_in(arguments)]
    # A kernel needs a buffer of its own for each result.
    outputs: list[Any] = []
    for output in _compute(call, inputs, result):
        is_taken = any(output.same_as(other) for other in (*inputs, *outputs))
        outputs.append(topi.identity(output) if is_taken else output)
    schedule = te.create_schedule([output.op for output in outputs])
    module = tvm.driver.build_module.schedule_to_module(schedule, inputs + outputs, "kernel")
    return save_kernel(module["kernel"], {})[0]


def _compute(call: Any, inputs: list[Any], result: Any) -> list[Any]:
    """Apply the compute rule. Some exist only for the target whose layout pass adds them."""
    errors = []
    for target in (host_target(0), "llvm -device=arm_cpu -mtriple=aarch64-linux-gnu", "cuda"):
        try:
            with tvm.target.Target(target) as scope:
                _, outputs = compile_engine().select_implementation(
                    call.op, call.attrs, inputs, result, scope, use_autotvm=False
                )
            return list(outputs)
        except Exception as error:  # a strategy is Python, and raises anything
            errors.append(error)
    raise errors[0]
