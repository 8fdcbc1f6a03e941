"""Handles operators that cannot be lowered until their arguments' shapes and types are known."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from relaywatch.data.tensors import Shape
from relaywatch.errors import Unsupported
from relaywatch.ir.relax.nodes import op_name

_KNOWN_TO_THE_VM = ("relax.vm.", "relax.call_builtin_with_ctx", "relax.null_value")


def is_left_over(call: Any) -> bool:
    """Whether a value in a lowered module is a call of an operator that the VM cannot run."""
    name = op_name(call)
    return name is not None and name.startswith("relax.") and not name.startswith(_KNOWN_TO_THE_VM)


def types_of(value: Any) -> Hashable:
    """Return a key for the shapes and types of run-time arguments."""
    if isinstance(value, tuple):
        return tuple(map(types_of, value))
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else repr(value)


def module_for(call: Any, arguments: Sequence[Any]) -> Any:
    """Return a module whose `main` applies the operator to the tensors among `arguments`."""
    parameters: list[Any] = []

    def operand(value: Any, written: Any) -> Any:
        if isinstance(value, tuple):
            return relax.Tuple([operand(member, None) for member in value])
        if isinstance(value, np.ndarray):
            kind = relax.TensorType(list(value.shape), value.dtype.name)
            parameters.append(relax.Var(f"p{len(parameters)}", kind))
            return parameters[-1]
        if isinstance(value, Shape):
            return relax.ShapeExpr(list(value.dims))
        if isinstance(value, int) and not isinstance(value, bool):
            return tvm.tirx.IntImm("int64", value)
        if written is None or isinstance(written, relax.Var):
            raise Unsupported(f"TVM cannot lower {op_name(call)} for these arguments")
        return written

    operands = [operand(value, arg) for value, arg in zip(arguments, call.args, strict=True)]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(relax.Call(call.op, operands, call.attrs)))
    return builder.get()
