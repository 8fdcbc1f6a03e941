"""A model's operators as its own framework ran them, with the tensors that each read and gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relaywatch.data.tensors import Array, Tensor


@dataclass(frozen=True)
class NamedTensor:
    """A tensor of one run. It `is_constant` if the values of the model's inputs do not reach it."""

    name: str
    tensor: Tensor
    is_constant: bool = False


@dataclass(frozen=True)
class OperatorCall:
    """One node of a model, under the framework's names for it and for its operator.

    `form` is JSON from which the call can be written again, or None if it cannot be. In it,
    `{"tensor": n}` stands for the nth of `inputs`. `has_ties` says that the operator orders equal
    values, and that the framework leaves their order open.
    """

    op: str
    node: str
    inputs: tuple[NamedTensor, ...]
    outputs: tuple[NamedTensor, ...]
    form: Mapping[str, Any] | None = None
    has_ties: bool = False


@dataclass(frozen=True)
class OperatorTrace:
    """The calls of one run in order, and the names of the model's outputs."""

    calls: Sequence[OperatorCall]
    outputs: Sequence[str | None]


@dataclass(frozen=True)
class WrongImport:
    """A call of `framework` whose import is wrong by more than the relative `error`."""

    framework: str
    call: OperatorCall
    error: float
    operators: int  # in the whole model
    output: int | None = None  # the model's wrong output that this very call gives, if any


@dataclass(frozen=True)
class Witness:
    """The arguments, by name, on which the original differs from what its reference gave."""

    inputs: Mapping[str, Array]
    expected: Sequence[Array]
    wrong_import: WrongImport | None = None
