"""Models the arguments of a function after MakePackedAPI: tagged values and DLTensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import nodes
from .dtypes import OLD_FLOAT8_NAMES
from .errors import Fault, NoOpinion, UndefinedValue
from .machine import Machine, Thunk
from .memory import Pointer, point_at

# TVMStructFieldKind. The numbers of the DLTensor fields have never changed.
_DATA, _SHAPE, _STRIDES, _NDIM, _CODE, _BITS, _LANES, _BYTE_OFFSET, _DEVICE_ID, _DEVICE = range(
    1, 11
)
_OLD_VALUE, _TYPE_INDEX, _VALUE, _INT64_ELEMENT = 12, 13, 15, 17
_CPU = 1

# Tags of a DLTensor pointer, an integer and a float, by the number of packed parameters.
_OLD_CONVENTION, _FFI_CONVENTION = 6, 4
_TAGS = {_OLD_CONVENTION: (7, 0, 2), _FFI_CONVENTION: (7, 1, 3)}


@dataclass(frozen=True)
class _Tensor:
    fields: dict[int, Any]


@dataclass(frozen=True)
class _Arguments:
    tags: list[int]
    values: list[Any]


@dataclass(frozen=True)
class _Stack:
    values: dict[int, Any] = field(default_factory=dict)


def _tensor(array: NDArray[Any], data: Pointer, convention: int, device: int) -> _Tensor:
    import tvm

    name = array.dtype.name
    if convention == _OLD_CONVENTION:
        name = {new: old for old, new in OLD_FLOAT8_NAMES.items()}.get(name, name)
    dtype = tvm.DataType(name)
    return _Tensor(
        {
            _DATA: data,
            _SHAPE: point_at(np.array(array.shape, np.int64)),
            _STRIDES: None,
            _NDIM: array.ndim,
            _CODE: int(dtype.type_code),
            _BITS: int(dtype.bits),
            _LANES: 1,
            _BYTE_OFFSET: 0,
            _DEVICE_ID: 0,
            _DEVICE: device,
        }
    )


def parameter_values(
    function: Any, arguments: Sequence[Any], values: Sequence[Any], gpu: Any
) -> list[Any]:
    """Return the values of a packed function's parameters.

    `values` are the arguments with each array replaced by a pointer to it. They are on the device
    of the target `gpu`, or on the CPU if that is None.
    """
    convention = len(function.params)
    if convention not in _TAGS:
        raise NoOpinion("unsupported calling convention")
    tensor_tag, integer_tag, float_tag = _TAGS[convention]
    packed, device = _Arguments([], []), _CPU if gpu is None else int(gpu.get_target_device_type())
    for argument, value in zip(arguments, values, strict=True):
        if isinstance(value, Pointer):
            packed.tags.append(tensor_tag)
            packed.values.append(_tensor(argument, value, convention, device))
        else:
            packed.tags.append(float_tag if isinstance(value, float) else integer_tag)
            packed.values.append(value)
    result = point_at(np.zeros(2, np.int64))
    if convention == _FFI_CONVENTION:
        return [None, packed, len(values), result]
    tags, result_tag = (point_at(np.array(tag, np.int32)) for tag in (packed.tags, [0]))
    return [packed, tags, len(values), result, result_tag, None]


def struct_get(machine: Machine, call: Any) -> Thunk:
    """Translate `tvm_struct_get`, which reads a packed argument or a field of a DLTensor."""
    base, index, number = machine.translate_all(call.args)
    scalar = None if nodes.is_pointer(call) else nodes.type_of(call)[0]
    expected = _Tensor if scalar is None else float if scalar.is_float else int

    def read() -> Any:
        struct, at, kind = base(), index(), number()
        if isinstance(struct, _Tensor) and at == 0 and kind in struct.fields:
            return struct.fields[kind]
        if isinstance(struct, Pointer) and kind == _INT64_ELEMENT and scalar is not None:
            cells, first, count = struct.view(scalar)
            if 0 <= first + at < count:
                return cells[first + at]
        if isinstance(struct, _Arguments) and 0 <= at < len(struct.values):
            if kind == _TYPE_INDEX:
                return struct.tags[at]
            if kind in (_OLD_VALUE, _VALUE) and isinstance(struct.values[at], expected):
                return struct.values[at]
        raise UndefinedValue(f"field {kind} of a packed argument is read")

    return read


def struct_set(machine: Machine, call: Any) -> Thunk:
    """Translate `tvm_struct_set`, of an argument of a packed call or of the unread return value."""
    target = call.args[0]
    if nodes.is_variable(target) and str(target.name) == "result":
        return machine.translate(call.args[3])
    base, index, kind, value = machine.translate_all(call.args)

    def write() -> None:
        if not isinstance(stack := base(), _Stack):
            raise NoOpinion("the kernel makes a packed call")
        if kind() in (_OLD_VALUE, _VALUE):
            stack.values[index()] = value()

    return write


def stack(machine: Machine, call: Any) -> Thunk:
    """Translate `tvm_stack_alloca`, which reserves room for the arguments of packed calls."""
    if str(call.args[0].value) in ("tvm_ffi_any", "arg_value"):
        return _Stack
    count = machine.translate(call.args[1])
    return lambda: machine.allocate(8 * count())


def stacked_arguments(machine: Machine, operands: Sequence[Any]) -> Thunk:
    """Return a thunk for the arguments of a lowered packed call, given its own but for the name."""
    base, first, end = machine.translate_all([operands[0], *operands[-2:]])

    def read() -> list[Any]:
        values, places = base().values, range(first(), end())
        if not values.keys() >= set(places):
            raise Fault("an argument of a packed call is never set")
        return [values[place] for place in places]

    return read
