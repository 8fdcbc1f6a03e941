"""The calls that are made on a snapshot, and what they give."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from relaywatch.data.branches import Branch, Gaps
from relaywatch.data.dtypes import is_float
from relaywatch.data.graph import Event
from relaywatch.data.operator_checks import OperatorChecks
from relaywatch.data.tensors import Tensor, Value

# Uninitialised memory is filled with one of these bytes. As a float, the first is NaN and the
# second is large. Both are needed, since `max` ignores a NaN.
POISON_BYTES = (0xFF, 0x4B)


# Tensors to put in place of a call's inner results, each with the number of its event.
Corrections: TypeAlias = tuple[tuple[int, tuple[Tensor, ...]], ...]


def other_poison_byte(poison_byte: int) -> int:
    """Return the member of `POISON_BYTES` that is not this one."""
    return POISON_BYTES[1 - POISON_BYTES.index(poison_byte)]


@dataclass(frozen=True)
class Variation:
    """How a run differs from the plain one, to give evidence about rounding or races."""

    wide: bool = False  # compute in float64
    narrow_calls: frozenset[str] = frozenset()  # but for these, of `Run.call_digests`
    # Move the floats by a rounding error, which is float64's if `wide`. n and -n go opposite ways.
    perturbation: int = 0
    fresh: bool = False  # use no cached result
    attempt: int = 0  # tells apart fresh runs that are otherwise the same
    stock: bool = False  # build with TVM's own pipelines, in place of the minimal lowering
    # Check each operation that may be undefined, and give these in place of its result if it is.
    stray_values: tuple[float, int] | None = None
    # Also check what only unusual inputs do: NaN in a `max`, a float divided by zero, a write out
    # of bounds, and whatever an operator's definition leaves open.
    is_strict: bool = False
    keeps_ties: bool = False  # though it is strict, since TVM's lowering breaks them in one way
    logs_branches: bool = False  # give `Run.branches`


PLAIN, WIDE, FRESH = Variation(), Variation(wide=True), Variation(fresh=True)


@dataclass(frozen=True)
class Call:
    """One call of an entry function, or in a replay of the function that it names."""

    arguments: tuple[Value, ...]
    poison_byte: int
    function: str | None = None
    key: int = 0  # as in `RecordedCall`


@dataclass(frozen=True)
class KernelCall:
    """One call of a kernel.

    `places` gives each tensor a group and a byte offset. The tensors of a group share memory.
    """

    arguments: tuple[Value, ...]
    places: tuple[tuple[int, int] | None, ...]
    poison_byte: int

    @property
    def elements(self) -> int:
        """The number of elements in all its tensors."""
        return sum(item.size for item in self.arguments if isinstance(item, Tensor))

    @property
    def is_small(self) -> bool:
        """Whether it is small enough for the interpreter."""
        return self.elements <= 1 << 18

    @property
    def is_heavy(self) -> bool:
        """Whether it is large enough to repay LLVM's optimiser and the disk cache."""
        return self.elements > 8192

    @property
    def has_overlap(self) -> bool:
        """Whether any of its tensors share memory."""
        groups = [place[0] for place in self.places if place is not None]
        return len(set(groups)) < len(groups)

    @property
    def has_only_floats(self) -> bool:
        """Whether none of its tensors holds integers or booleans."""
        return all(is_float(item.dtype) for item in self.arguments if isinstance(item, Tensor))


class UndefinedKind(Enum):
    """What makes an operation undefined. The value describes it, given its buffer or type."""

    WRITE = "writes out of bounds: element {index} of {subject}"
    ASSUMPTION = "breaks its own assumption"
    READ = "reads out of bounds: element {index} of {subject}"
    CAST = "casts a float that {subject} cannot hold"
    OVERFLOW = "overflows {subject}"
    DIVISOR = "divides by zero"
    SHIFT = "shifts {subject} by more bits than it has"
    NAN = "takes the minimum or maximum of NaN"
    OPEN = "has a result that its definition leaves open"


@dataclass(frozen=True)
class UndefinedOperation:
    """An undefined operation that a kernel made. `index` is the flat one of an access."""

    kind: UndefinedKind
    subject: str
    kernel: str = ""
    index: int = 0

    def __str__(self) -> str:
        what = self.kind.value.format(subject=self.subject, index=self.index)
        return f"kernel {self.kernel} {what}"


class FloatConstant(NamedTuple):
    """A literal or a constant tensor. `is_exact` is for 0.5 or 6, which were never rounded."""

    dtype: str
    content: str
    is_exact: bool


@dataclass(frozen=True)
class KernelResult:
    """What one call of a kernel did."""

    written: tuple[Tensor | None, ...]  # the new content of each argument that changed
    returned: Any
    seconds: float
    is_widened: bool = False  # if so, the floats in `written` are float64
    undefined: tuple[UndefinedOperation, ...] = ()
    branches: tuple[tuple[Branch, Gaps], ...] = ()
    is_simulated: bool = False
    stores: int = 0  # the interpreter's count of its work

    @property
    def size(self) -> int:
        """The number of bytes that it holds."""
        return sum(tensor.blob.data.size for tensor in self.written if tensor is not None)


@dataclass(frozen=True)
class CallResult:
    """What one call of a function gave."""

    outputs: tuple[Tensor, ...]
    arguments: tuple[Tensor | None, ...]  # each tensor argument, as the call left it
    events: tuple[Event, ...] = ()
    kernel_calls: tuple[tuple[str, KernelCall], ...] = ()
    opaque_outputs: int = 0  # results that are neither tensors nor numbers
    returned: Value = None  # all the results in their tuples, only for a driver


@dataclass(frozen=True)
class Run:
    """The results of a series of calls on one snapshot, and the precision that they had."""

    calls: tuple[CallResult, ...]
    seconds: float  # what the kernels take without a cache
    narrowest: str | None  # the least precise float type that a result was rounded to
    constants: frozenset[FloatConstant]
    widened_kernels: int = 0
    narrow_kernels: int = 0  # those that could not be widened
    calls_out: bool = False  # to code that is not in the snapshot, and may not repeat itself
    kernels: frozenset[str] = frozenset()  # those of the snapshot that were called
    # The first of each kind, if the variation looks for them.
    undefined: Mapping[UndefinedKind, UndefinedOperation] = field(default_factory=dict)
    has_unchecked_kernels: bool = False  # to which checks cannot be added
    branches: Mapping[Branch, Gaps] = field(default_factory=dict)
    call_digests: frozenset[str] = frozenset()  # of each kernel that ran, with its arguments
    is_thinned: bool = False  # some of its kernel calls were not recorded
    operators: OperatorChecks = field(default_factory=OperatorChecks)
    # Why results were made up, each with what tells that call apart, such as its types.
    stand_ins: frozenset[tuple[str, str]] = frozenset()
    # The kernels that ran on the GPU simulator, with the interpreter's count of their work.
    simulated: Mapping[str, int] = field(default_factory=dict)
    type_mismatches: frozenset[str] = frozenset()  # in the kernels that ran, in words


def one_call_per_shape(calls: Iterable[tuple[str, KernelCall]]) -> list[tuple[str, KernelCall]]:
    """Drop all but the last of a kernel's large calls on floats of the same shapes.

    The last has the poison byte that `max` cannot ignore. A fault that only a dropped call shows is
    found by comparing the whole function's results.
    """
    kept: dict[Hashable, tuple[str, KernelCall]] = {}
    for name, call in calls:
        shapes = tuple(getattr(argument, "shape", argument) for argument in call.arguments)
        is_like_others = call.is_heavy and call.has_only_floats
        kept[name, (shapes, call.places) if is_like_others else call] = name, call
    return list(kept.values())
