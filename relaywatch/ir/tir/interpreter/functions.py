"""Calls a PrimFunc: binds its parameters and the sizes that they imply, and runs its body."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import arithmetic, jumps, nodes, packed
from .batch import PartlyUndefined
from .dtypes import parse
from .errors import Fault, NoOpinion
from .machine import Machine, Thunk
from .nodes import Buffer


def run_entry(machine: Machine, name: str, arguments: Sequence[Any], values: Sequence[Any]) -> None:
    """Run the entry function. `values` are the arguments with each array replaced by a pointer."""
    function = machine.functions[name]
    if nodes.is_packed(function):
        target = nodes.gpu_target(machine.functions.values())
        _bind_parameters(
            machine, function, packed.parameter_values(function, arguments, values, target)
        )
    else:
        _bind_parameters(machine, function, values)
        buffers = [nodes.parameter_buffer(function, parameter) for parameter in function.params]
        pairs = [(b, array) for b, array in zip(buffers, arguments, strict=True) if b is not None]
        for buffer, array in pairs:
            _bind_sizes(machine, buffer, array)
        for buffer, array in pairs:
            _check_signature(machine, buffer, array)
    _run_body(machine, name)


def call(machine: Machine, name: str, operands: Sequence[Any]) -> Thunk:
    """Translate a call of another PrimFunc in the module, which gets its own variables."""
    function = machine.functions.get(name)
    if function is None:
        raise NoOpinion(f"unsupported call to {name}")
    # These take DLTensors, which only a packed call can build.
    if nodes.is_packed(function) or len(nodes.optional(function, "buffer_map") or ()):
        raise NoOpinion("the kernel makes a packed call")
    arguments = machine.translate_all(operands)
    return lambda: run_callee(machine, name, [argument() for argument in arguments])


def run_callee(machine: Machine, name: str, values: Sequence[Any]) -> Any:
    """Run another function on these values, and return what it returns."""
    machine.step()
    variables = machine.variables.values
    caller = variables.copy()
    variables.clear()
    try:
        _bind_parameters(machine, machine.functions[name], values)
        return _run_body(machine, name)
    finally:
        variables.clear()
        variables.update(caller)


def body_of(machine: Machine, name: str) -> Thunk:
    """Return the thunk of a function's body, which is translated once."""
    if name not in machine.bodies:
        function = machine.functions[name]
        attrs = function.attrs
        if attrs is not None and "layout_transform_map" in attrs:
            raise NoOpinion("a layout transform is pending on the kernel's buffers")
        machine.bodies[name] = machine.translate(function.body)
    return machine.bodies[name]


def _run_body(machine: Machine, name: str) -> Any:
    try:
        body_of(machine, name)()
    except jumps.Return as returned:
        return returned.args[0]
    except jumps.Jump:
        raise NoOpinion("a jump outside any loop") from None
    return 0


def _bind_parameters(machine: Machine, function: Any, values: Sequence[Any]) -> None:
    if len(values) != len(function.params):
        raise NoOpinion(f"the kernel takes {len(function.params)} arguments, not {len(values)}")
    bind = machine.variables.bind
    for parameter, value in zip(function.params, values, strict=True):
        buffer = nodes.parameter_buffer(function, parameter)
        is_number = isinstance(value, int | float)
        is_data = is_number or isinstance(value, np.ndarray | list | PartlyUndefined)
        if is_data == (buffer is not None or nodes.is_pointer(parameter)):
            raise NoOpinion(f"argument {parameter.name} is of the wrong kind")
        if buffer is not None:
            machine.parameter_buffers.add(buffer.identity)
            bind(nodes.identity(buffer.data), value)
        elif is_number:
            bind(nodes.identity(parameter), _converted(machine, parameter, value))
        else:
            bind(nodes.identity(parameter), value)
        if buffer is not None and not buffer.is_variable:
            machine.variables.undefined[nodes.identity(parameter)] = "a DLTensor is read directly"


def _converted(machine: Machine, parameter: Any, value: float) -> Any:
    target = nodes.type_of(parameter)[0]
    if isinstance(value, float) and not target.is_float:
        raise NoOpinion(f"argument {parameter.name} is not an integer")
    source = parse("float64" if isinstance(value, float) else "int64")[0]
    return arithmetic.cast(source, target, machine.wide)(value)


def _shape(buffer: Buffer, array: NDArray[Any]) -> tuple[int, ...]:
    """Return an array's shape without the last axis, if that holds a vector type's lanes."""
    return array.shape[:-1] if buffer.lanes > 1 else array.shape


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _bind_sizes(machine: Machine, buffer: Buffer, array: NDArray[Any]) -> None:
    shape = _shape(buffer, array)
    for field, value in (
        *zip(buffer.shape, shape, strict=False),
        *zip(buffer.strides, _strides(shape), strict=False),
        (buffer.offset, 0),
    ):
        if nodes.is_variable(field):
            machine.variables.values.setdefault(nodes.identity(field), value)


def _check_signature(machine: Machine, buffer: Buffer, array: NDArray[Any]) -> None:
    try:
        shape = tuple(extent() for extent in machine.translate_all(buffer.shape))
    except Fault:
        raise NoOpinion(f"the arguments do not determine the shape of {buffer.name}") from None
    # Passes flatten parameters, and store booleans and small floats as integers of the same size.
    given = _shape(buffer, array)
    fits = shape == given or (len(shape) == 1 and shape[0] == math.prod(given))
    actual = parse(array.dtype.name)[0]
    is_storage = (actual.bits == 1 or (actual.is_float and actual.bits < 32)) and (
        not buffer.scalar.is_float and buffer.scalar.size == actual.size
    )
    if not fits or not (actual is buffer.scalar or is_storage):
        raise NoOpinion(f"argument {buffer.name} is not {buffer.scalar.name}{list(shape)}")
