"""Translates calls: builtins, intrinsics, C functions and other PrimFuncs."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from . import (
    access,
    arithmetic,
    array_arithmetic,
    control,
    expressions,
    functions,
    jumps,
    nodes,
    packed,
)
from .batch import defined, uniform
from .errors import NoOpinion, UndefinedValue
from .gpu import async_copies, atomics, matrices, reductions, threads, warps
from .intrinsics import FLOAT_FUNCTIONS, intrinsic
from .machine import Machine, Thunk, Translator, always
from .memory import Pointer

_C_FUNCTIONS = {*FLOAT_FUNCTIONS, "nextafter"}
# tir.round took ties away from zero, and later to even; tirx.round takes them to even.
_RENAMED = {"tir.round": "round_either_way", "tirx.round": "nearbyint"}
# A GPU's names for a function of half, float or double, such as `hexp`, `__expf` and `exp`.
_GPU_FUNCTION = re.compile(r"(?:__|precise::|fast::|native_)?h?(\w+?)f?")
_GPU_NAMES = {"abs": "fabs", "popc": "popcount", "popcll": "popcount", "clzll": "clz"}
_SET_DEVICE = "__tvm_set_device"


def translate_call(machine: Machine, call: Any) -> Thunk:
    """Translate a `Call`. Raises `NoOpinion` for a callee that is not supported."""
    if nodes.kind(call.op) == "GlobalVar":
        return functions.call(machine, str(call.op.name_hint), list(call.args))
    qualified = str(call.op.name)
    name = _RENAMED.get(qualified, qualified.partition(".")[2])
    if name in _BUILTINS:
        return _BUILTINS[name](machine, call)
    if "packed" in name or name.startswith("tvm_stack_"):
        raise NoOpinion("the kernel makes a packed call")
    return _pure(machine, name, call, list(call.args))


def _pure(machine: Machine, name: str, call: Any, operands: Sequence[Any]) -> Thunk:
    try:
        result, scalars = nodes.type_of(call)[0], [nodes.type_of(each)[0] for each in operands]
    except NoOpinion:
        raise NoOpinion(f"unsupported call to {name}") from None
    operation = intrinsic(name, scalars, result, machine.wide)
    on_arrays = array_arithmetic.intrinsic(name, result, machine.wide)
    return expressions.lanewise(machine, call, operands, operation, on_arrays)


def _llvm_intrinsic(machine: Machine, call: Any) -> Thunk:
    from tvm.target.codegen import llvm_get_intrinsic_name

    number, *operands = call.args
    name = str(llvm_get_intrinsic_name(int(number.value))).removeprefix("llvm.")
    if name == "prefetch":
        return always(0)
    if name == "fma":
        raise NoOpinion("unsupported call to llvm.fma")
    if str(call.op.name).startswith("tir."):  # The older form counts its operands first.
        operands = operands[1:]
    return _pure(machine, name, call, operands)


def _extern(machine: Machine, call: Any) -> Thunk:
    symbol, *operands = call.args
    name = str(symbol.value)
    if name in machine.functions:
        return functions.call(machine, name, operands)
    if machine.gpu.extents and (found := _gpu_function(machine, name, call, operands)):
        return found
    types = {nodes.dtype_name(expr) for expr in (call, *operands)}
    if types == {"float64"} and name in _C_FUNCTIONS:
        return _pure(machine, name, call, operands)
    if types == {"float32"} and name.endswith("f") and name[:-1] in _C_FUNCTIONS:
        return _pure(machine, name[:-1], call, operands)
    raise NoOpinion(f"unsupported call to {name}")


def _gpu_function(machine: Machine, name: str, call: Any, operands: Sequence[Any]) -> Thunk | None:
    if name in atomics.C_ATOMICS:
        return atomics.atomic(atomics.C_ATOMICS[name], machine, operands)
    if name in warps.C_SHUFFLES:
        return warps.shuffle(*warps.C_SHUFFLES[name], machine, call, operands)
    if name == "__activemask":
        return warps.BUILTINS["tvm_warp_activemask"](machine, call)
    match = _GPU_FUNCTION.fullmatch(name)
    for stem in (name, name.removesuffix("f"), *([match[1], f"{match[1]}f"] if match else ())):
        plain = _GPU_NAMES.get(stem, stem)
        if plain in _C_FUNCTIONS or plain in ("popcount", "clz", "fma"):
            return _pure(machine, plain, call, operands)
    return None


def _packed_call(machine: Machine, call: Any) -> Thunk:
    """The only packed functions that are known choose a device, or launch a kernel on it."""
    symbol, *operands = call.args
    name = str(nodes.optional(symbol, "value"))
    if name == _SET_DEVICE:
        return always(0)
    if name not in machine.functions:
        raise NoOpinion("the kernel makes a packed call")
    if str(call.op.name).endswith("lowered"):
        values = packed.stacked_arguments(machine, operands)
    else:
        thunks = machine.translate_all(operands)
        values = lambda: [thunk() for thunk in thunks]  # noqa: E731
    machine.gpu.extents.append((name, always(1)))  # so that no loop round it runs as a batch
    return lambda: threads.launch_by_name(machine, name, values())


def _reinterpret(machine: Machine, call: Any) -> Thunk:
    (value,) = call.args
    if nodes.is_pointer(call) and nodes.is_pointer(value):
        return machine.translate(value)
    if nodes.is_pointer(call) and nodes.constant(value) == 0:
        return always(None)
    source, target = nodes.type_of(value)[0], nodes.type_of(call)[0]
    operation = arithmetic.reinterpret(source, target, machine.wide)
    if nodes.type_of(value)[1] != nodes.type_of(call)[1]:
        raise NoOpinion("unsupported reinterpret that changes the number of lanes")
    on_arrays = array_arithmetic.reinterpret(source, target) if source is not target else operation
    return expressions.lanewise(machine, call, [value], operation, on_arrays)


def _moved(machine: Machine, base: Any, count: Any, cell_size: int) -> Thunk:
    pointer, distance = machine.translate(base), machine.translate(count)

    def move() -> Pointer:
        start = pointer()
        if not isinstance(start, Pointer):
            raise UndefinedValue("arithmetic on a pointer that is not to an allocation")
        return start.moved(distance() * cell_size)

    return move


def _access_pointer(machine: Machine, call: Any) -> Thunk:
    annotation, data, offset, *_ = call.args
    scalar, lanes = nodes.type_of(annotation)
    if lanes > 1:
        raise NoOpinion("unsupported access pointer of vector type")
    return _moved(machine, data, offset, scalar.size)


def _address_of(machine: Machine, call: Any) -> Thunk:
    (load,) = call.args
    if not nodes.is_load(load):
        raise NoOpinion("unsupported address of something that is not a buffer element")
    return access.address(machine, nodes.accessed_buffer(load), list(load.indices))


def _is_null(machine: Machine, call: Any) -> Thunk:
    pointer = machine.translate(call.args[0])
    return lambda: pointer() is None


def _allocate_workspace(machine: Machine, call: Any) -> Thunk:
    size = machine.translate(call.args[2])
    return lambda: machine.allocate(uniform(size(), "the size of a workspace"))


def _masked_load(machine: Machine, call: Any) -> Thunk:
    buffer, *indices, mask = call.args
    return access.load(machine, buffer, indices, mask)


def _masked_store(machine: Machine, call: Any) -> Thunk:
    buffer, value, *indices, mask = call.args
    return access.store(machine, buffer, indices, value, mask)


def _active_lanes(machine: Machine, call: Any) -> Thunk:
    lanes, (base, limit) = nodes.type_of(call)[1], machine.translate_all(call.args)

    def mask() -> list[bool]:
        start, end = defined(base()), defined(limit())
        if min(np.min(start), np.min(end)) < 0:  # LLVM compares them as unsigned.
            raise UndefinedValue("a lane mask with a negative bound")
        return [start + lane < end for lane in range(lanes)]

    return mask


def _half(machine: Machine, call: Any) -> Thunk:
    vector, lanes = machine.translate(call.args[0]), nodes.type_of(call)[1]
    start = lanes if str(call.op.name).endswith("high") else 0
    part = slice(start, start + lanes) if lanes > 1 else start
    return lambda: vector()[part]


def _combine(machine: Machine, call: Any) -> Thunk:
    low, high = (expressions.as_vector(machine, part) for part in call.args)
    return lambda: low() + high()


def _assume(machine: Machine, call: Any) -> Thunk:
    error = partial(NoOpinion, "the arguments break an assumption of the kernel")
    return control.requirement(machine.translate(call.args[0]), error)


def _first_operand(machine: Machine, call: Any) -> Thunk:
    return machine.translate(call.args[0])


def _nothing(machine: Machine, call: Any) -> Thunk:
    return always(0)


_BUILTINS: dict[str, Translator] = {
    **async_copies.BUILTINS,
    **atomics.BUILTINS,
    **matrices.BUILTINS,
    **warps.BUILTINS,
    "TVMBackendAllocWorkspace": _allocate_workspace,
    "TVMBackendFreeWorkspace": _nothing,
    "address_of": _address_of,
    "assume": _assume,
    "break_loop": lambda machine, call: control.jump(jumps.Break),
    "buffer_data": _first_operand,
    "call_extern": _extern,
    "call_ffi_kernel": _packed_call,
    "call_llvm_intrin": _llvm_intrinsic,
    "call_llvm_pure_intrin": _llvm_intrinsic,
    "call_pure_extern": _extern,
    "continue_loop": lambda machine, call: control.jump(jumps.Continue),
    "get_active_lane_mask": _active_lanes,
    "handle_add_byte_offset": lambda machine, call: _moved(machine, call.args[0], call.args[1], 1),
    "if_then_else": lambda machine, call: expressions.if_then_else(machine, *call.args),
    "ignore_loop_partition": _first_operand,
    "isnullptr": _is_null,
    "likely": _first_operand,
    "masked_load": _masked_load,
    "masked_store": _masked_store,
    "prefetch": _nothing,
    "reinterpret": _reinterpret,
    "ret": lambda machine, call: control.jump(jumps.Return, _first_operand(machine, call)),
    "thread_return": lambda machine, call: control.jump(jumps.Return),
    "tvm_access_ptr": _access_pointer,
    "tvm_call_packed": _packed_call,
    "tvm_call_packed_lowered": _packed_call,
    "tvm_stack_alloca": packed.stack,
    "tvm_struct_get": packed.struct_get,
    "tvm_struct_set": packed.struct_set,
    "tvm_thread_allreduce": reductions.allreduce,
    "tvm_thread_invariant": _first_operand,
    "vectorcombine": _combine,
    "vectorhigh": _half,
    "vectorlow": _half,
}
