"""Reads TIR nodes the same way on every TVM version."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from relaywatch.ir.compat.nodes import post_order

from .dtypes import Scalar, parse
from .errors import NoOpinion

_HAS_FIELD: dict[tuple[type, str], bool] = {}


def kind(node: Any) -> str:
    """Return the name of a node's class, such as "BufferStore"."""
    return type(node).__name__


def has(node: Any, field: str) -> bool:
    """Return whether a node has a field.

    The answer is cached by class, since on TVM 0.16 a missing field costs a C++ backtrace.
    """
    key = type(node), field
    if key not in _HAS_FIELD:
        _HAS_FIELD[key] = hasattr(node, field)
    return _HAS_FIELD[key]


def optional(node: Any, field: str) -> Any:
    """Return a field of a node, or None if this TVM does not have it."""
    return getattr(node, field) if has(node, field) else None


def identity(node: Any) -> int:
    """Return the address of a node's C++ object, which stays the same across Python wrappers."""
    return int(node.__chandle__() if has(node, "__chandle__") else node.handle.value)


def is_variable(node: Any) -> bool:
    """Return whether a node is a `Var` or a `SizeVar`."""
    return kind(node) in ("Var", "SizeVar")


def constant(node: Any) -> int | None:
    """Return the value of an `IntImm`, or None for any other node."""
    return int(node.value) if kind(node) == "IntImm" else None


def dtype_name(expr: Any) -> str:
    """Return an expression's type by name. Any type that is not a number is "handle"."""
    if not has(expr, "ty"):
        return str(expr.dtype)
    return str(expr.ty.dtype) if kind(expr.ty) == "PrimType" else "handle"


def is_pointer(expr: Any) -> bool:
    """Return whether an expression is a handle."""
    return dtype_name(expr) == "handle"


def type_of(expr: Any) -> tuple[Scalar, int]:
    """Return an expression's element type and number of lanes."""
    return parse(dtype_name(expr))


def has_number_type(expr: Any) -> bool:
    """Return whether an expression is a number, and neither a handle nor void."""
    return dtype_name(expr) not in ("handle", "void", "")


def is_load(node: Any) -> bool:
    """Return whether a node is a buffer's element."""
    return kind(node) in ("BufferLoad", "TensorLoad")


def variables_in(expr: Any) -> list[int]:
    """Return the identity of each variable that an expression uses."""
    return [identity(node) for node in post_order(expr) if is_variable(node)]


def _pointed_at(pointer: Any) -> Any:
    """The variable or the buffer that a pointer is made from."""
    while kind(pointer) in ("Call", "Cast") or is_load(pointer):
        if kind(pointer) == "Call":
            pointer = pointer.args[str(pointer.op.name).endswith("tvm_access_ptr")]
        else:
            pointer = accessed_buffer(pointer) if is_load(pointer) else pointer.value
    return pointer


def pointer_name(pointer: Any) -> str:
    """Return the name of the buffer that a pointer is into."""
    return str(optional(_pointed_at(pointer), "name") or "a buffer")


def _declared_type(data: Any) -> Any:
    return data.ty if has(data, "ty") else optional(data, "type_annotation")


def pointee(pointer: Any) -> tuple[Scalar, int]:
    """Return the element type and lane count that a pointer is declared with."""
    element = optional(_declared_type(pointer), "element_type")
    return parse(str(optional(element, "dtype") or ""))


def scope_of(data: Any) -> str:
    """Return the storage scope of a buffer's data, such as "shared", or "" if none is given."""
    return str(optional(_declared_type(data), "storage_scope") or "")


def _attribute(function: Any, name: str) -> Any:
    attrs = function.attrs
    return next(
        (
            attrs[key]
            for key in (name, f"tir.{name}", f"tirx.{name}")
            if attrs is not None and key in attrs
        ),
        None,
    )


def launch_parameters(function: Any) -> list[str] | None:
    """Return what a device kernel is launched with besides its arguments, if it is one."""
    found = _attribute(function, "kernel_launch_params")
    return None if found is None else [str(each) for each in found]


def gpu_target(functions: Iterable[Any]) -> Any | None:
    """Return the target of the first function that is bound to a GPU."""
    targets = (_attribute(function, "target") for function in functions)
    return next((t for t in targets if t is not None and "gpu" in map(str, t.keys)), None)


def is_packed(function: Any) -> bool:
    """Return whether a PrimFunc has been through MakePackedAPI."""
    attrs = function.attrs
    return attrs is not None and "calling_conv" in attrs and int(attrs["calling_conv"]) == 1


@dataclass(frozen=True)
class Buffer:
    """The fields of a TIR buffer, which is its own object on TVM 0.16 and a variable since 0.26."""

    identity: int
    name: str
    data: Any
    scalar: Scalar
    lanes: int
    shape: list[Any]
    strides: list[Any]
    offset: Any
    is_variable: bool


def buffer_of(node: Any) -> Buffer:
    """Read a buffer's fields. Raises `NoOpinion` for a layout or type that is not supported."""
    typed = has(node, "ty")
    fields = node.ty if typed else node
    layout = optional(fields, "layout")
    if layout is not None and (len(fields.strides) or not layout.canonicalize().is_trivial()):
        raise NoOpinion(f"unsupported layout of buffer {node.name}")
    scalar, lanes = parse(str(fields.dtype))
    return Buffer(
        identity=identity(node),
        name=str(node.name),
        data=node if typed else node.data,
        scalar=scalar,
        lanes=lanes,
        shape=list(fields.shape),
        strides=list(fields.strides),
        offset=fields.elem_offset,
        is_variable=typed,
    )


def accessed_buffer(node: Any) -> Any:
    """Return the buffer of a load or a region."""
    return node.source if kind(node) in ("TensorLoad", "TensorRegion") else node.buffer


def parameter_buffer(function: Any, parameter: Any) -> Buffer | None:
    """Return the buffer that a PrimFunc's parameter stands for, or None if it is not one."""
    if has(parameter, "ty"):
        return buffer_of(parameter) if kind(parameter.ty) == "BufferType" else None
    return buffer_of(function.buffer_map[parameter]) if parameter in function.buffer_map else None
