"""A model's operators as its own framework ran them, with the tensors that each read and gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relaywatch.data.tensors import Tensor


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
    """A call that `importer`, a function of TVM, gets wrong by more than the relative `error`."""

    importer: str
    call: OperatorCall
    error: float
    operators: int  # in the whole model
