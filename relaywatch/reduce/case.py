"""A failing module with its inputs and passes, and the symptom that identifies its failure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relaywatch.data.calls import RecordedCall
from relaywatch.data.recipe import Maker, Recipe
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Shape, Tensor, Uninitialised, Value, leaves
from relaywatch.results import Finding, FindingKind, Report, Status, kind_of_figures

_INCIDENTAL = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\"[^\"]*\"|\S*/\S*|[^A-Za-z ]")
# An error from a compile begins with more words that all such errors share.
_WORDS_OF_A_COMPILE_ERROR, _WORDS_OF_OTHER_ERRORS = 9, 6
_VARIES_AS_IT_SHRINKS = (FindingKind.RACE, FindingKind.UNINITIALISED, FindingKind.LEAKED_STATE)
# A run folder from before `kind` cannot tell these apart.
_SAME_FAILURE = {FindingKind.DEVICE_FAULT: FindingKind.RAISED_WHEN_RUN}


@dataclass(frozen=True)
class Pass:
    """A pass to replay: source that makes it, and the context that it ran in."""

    name: str
    maker: Maker
    recipe: Recipe
    is_whole_build: bool = False

    def imported(self) -> Pass:
        """Return the same pass with the user's code imported and not copied, if it can be."""
        makers = self.recipe.makers
        following = makers[makers.index(self.maker) :][:2] if self.maker in makers else ()
        return replace(self, maker=next((m for m in following if m.path), self.maker))


@dataclass(frozen=True)
class Case:
    """A module, the inputs of its function `entry`, and passes that end with the culprit.

    If the culprit could not be made again, `after` is the module that it was recorded to give.
    A function that takes objects has no `inputs`, but `calls`, of which the last fails.
    """

    snapshot: Snapshot
    entry: str
    inputs: tuple[Value, ...]
    passes: tuple[Pass, ...]
    after: Snapshot | None = None
    calls: tuple[RecordedCall, ...] = ()

    @property
    def is_kernel(self) -> bool:
        """Whether the entry is a PrimFunc."""
        return self.entry in self.snapshot.kernels

    @property
    def shapes(self) -> tuple[tuple[int, ...] | None, ...]:
        """The shape of each input, or None for one that is not a tensor."""
        return tuple(getattr(value, "shape", None) for value in self.inputs)

    def on(self, snapshot: Snapshot, inputs: tuple[Value, ...]) -> Case:
        """Return the same case on another module and other inputs."""
        return replace(self, snapshot=snapshot, inputs=inputs)


def as_given(value: Value) -> Any:
    """Convert a value to the form in which a user would give it in `inputs`."""
    if isinstance(value, tuple):
        return tuple(map(as_given, value))
    if isinstance(value, Shape):
        return np.array(value.dims)
    if isinstance(value, Tensor):
        return value.array
    return None if isinstance(value, Uninitialised) else value


def tensors_in(value: Value) -> Iterator[Tensor]:
    """Yield the tensors of a value, which may be nested tuples."""
    return (leaf for leaf in leaves(value) if isinstance(leaf, Tensor))


@dataclass(frozen=True)
class Symptom:
    """What must stay the same for a smaller failure to count as the same failure."""

    pass_name: str
    status: Status
    kind: FindingKind
    error_words: str = ""  # tells apart two errors of one kind; it is only ever compared

    @staticmethod
    def of(report: Report, finding: Finding) -> Symptom:
        """Return the part of a finding that does not change as its module shrinks."""
        if finding.status is Status.CRASH:
            kind = _SAME_FAILURE.get(finding.kind, finding.kind)
            words = error_words(finding.error_text or "", finding.kind)
            return Symptom(finding.pass_name, finding.status, kind, words)
        kind = finding.kind
        if kind in _VARIES_AS_IT_SHRINKS:
            kind = kind_of_figures(report.steps[finding.step].outputs, finding.tensor)
        return Symptom(finding.pass_name, finding.status, kind)


def error_words(text: str, kind: FindingKind = FindingKind.RAISED) -> str:
    """Return the start of an error, without shapes or paths. TVM's differ only in their text."""
    while (plainer := _INCIDENTAL.sub("", text)) != text:
        text = plainer
    in_compile = kind in (FindingKind.RAISED, FindingKind.BUILD_FAILED)
    count = _WORDS_OF_A_COMPILE_ERROR if in_compile else _WORDS_OF_OTHER_ERRORS
    return " ".join(text.split()[:count])
