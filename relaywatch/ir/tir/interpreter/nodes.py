"""Reads TIR nodes the same way on every TVM version."""

from dataclasses import dataclass
from typing import Any

from .dtypes import Scalar, parse
from .errors import NoOpinion

_HAS_FIELD: dict[tuple[type, str], bool] = {}


def kind(node: Any) -> str:
    return type(node).__name__


def has(node: Any, field: str) -> bool:
    """On TVM 0.16 a missing field costs a C++ backtrace, so each class is asked only once."""
    key = type(node), field
    if key not in _HAS_FIELD:
        _HAS_FIELD[key] = hasattr(node, field)
    return _HAS_FIELD[key]


def optional(node: Any, field: str) -> Any:
    return getattr(node, field) if has(node, field) else None


def identity(node: Any) -> int:
    """Python wrappers come and go; the address of the C++ object is what tells variables apart."""
    return int(node.__chandle__() if has(node, "__chandle__") else node.handle.value)


def is_variable(node: Any) -> bool:
    return kind(node) in ("Var", "SizeVar")


def constant(node: Any) -> int | None:
    return int(node.value) if kind(node) == "IntImm" else None


def dtype_name(expr: Any) -> str:
    if not has(expr, "ty"):
        return str(expr.dtype)
    return str(expr.ty.dtype) if kind(expr.ty) == "PrimType" else "handle"


def is_pointer(expr: Any) -> bool:
    return dtype_name(expr) == "handle"


def type_of(expr: Any) -> tuple[Scalar, int]:
    """The element type and the number of lanes."""
    return parse(dtype_name(expr))


def is_packed(function: Any) -> bool:
    attrs = function.attrs
    return attrs is not None and "calling_conv" in attrs and int(attrs["calling_conv"]) == 1


@dataclass(frozen=True)
class Buffer:
    """A buffer: its own object on TVM 0.16, and a variable of buffer type since 0.26."""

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
    """The buffer of a load or a region."""
    return node.source if kind(node) in ("TensorLoad", "TensorRegion") else node.buffer


def parameter_buffer(function: Any, parameter: Any) -> Buffer | None:
    if has(parameter, "ty"):
        return buffer_of(parameter) if kind(parameter.ty) == "BufferType" else None
    return buffer_of(function.buffer_map[parameter]) if parameter in function.buffer_map else None
