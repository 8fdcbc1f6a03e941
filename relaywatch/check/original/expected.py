"""Compares the results of one call of the original with what a reference gave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot
from relaywatch.check.executions.undefined import Undefined
from relaywatch.check.steps.comparison import History, SlotEvidence, TensorComparison, varying
from relaywatch.check.steps.outcome import ComparedValues, Outcome
from relaywatch.check.steps.symptoms import LIKELY_RACE, DriftCause, with_symptom
from relaywatch.data.tensors import Array, Tensor
from relaywatch.judge.reference import rule_on_reference
from relaywatch.judge.rule import Ruling
from relaywatch.judge.tolerance import Tolerance
from relaywatch.results import FindingKind, Status


@dataclass(frozen=True)
class Agreement:
    """The outcome of one call, and the share of its results' elements that were compared.

    The outcome has a `reason` and a `kind` only if the module leaves a result undefined.
    """

    outcome: Outcome
    share: float
    compared: Sequence[TensorComparison]
    inputs: dict[str, Array]

    @property
    def wrong_outputs(self) -> list[int]:
        """The positions of the results that have drifted."""
        return [at for at, each in enumerate(self.compared) if each.ruling.status is Status.DRIFT]


def compare_results(
    runner: FunctionRunner,
    call: int,
    expected: Sequence[Array],
    tolerance: Tolerance | None,
    undefined: Undefined | None,
) -> Agreement:
    """Compare the results of a call, in order, with `expected`, but for its masked elements."""
    original, sets = runner.original, runner.program.argument_sets
    results = [(slot, tensor) for slot, tensor in original.tensors().items() if slot.call == call]
    compared: list[TensorComparison] = []
    symptom = None
    for (slot, tensor), want in zip(results, expected, strict=False):
        evidence = SlotEvidence(slot, History([original]), None)
        ruling = rule_on_reference(tensor.array, want, original.result.narrowest, evidence)
        plain = np.ma.getdata(want)
        if tolerance is not None:
            ruling = tolerance.overrule(ruling, plain, tensor.array, plain)
        if plain.shape == tensor.shape:
            defined = ~np.ma.getmaskarray(want)
            elements, cause = _left_undefined(runner, slot, undefined)
            if elements is not None and (elements & defined).any():
                note = "undefined in the module"
                wrong = elements & defined | (False if ruling.wrong is None else ruling.wrong)
                ruling, symptom = Ruling(Status.DRIFT, wrong, defined, note=note), symptom or cause
        compared.append(TensorComparison(slot, Tensor.of(plain), tensor, ruling))
    total = sum(tensor.size for _, tensor in results)
    share = sum(map(_compared_elements, compared)) / total if total else 1.0
    found = [item.figures for item in compared]
    status = max((item.status for item in found), key=lambda s: s.concern, default=Status.EXACT)
    errors = [item.relative_l2 for item in found if item.relative_l2 is not None]
    values = ComparedValues(compared)
    outcome = Outcome(status, None, tuple(found), max(errors, default=None), compared_values=values)
    if symptom is not None and undefined is not None:
        outcome = replace(outcome, kernel=undefined.operation.kernel)
    pairs = zip(sets.signature.parameters, sets.inputs[call], strict=True)
    inputs = {each.name: value.array for each, value in pairs if isinstance(value, Tensor)}
    return Agreement(with_symptom(outcome, symptom), share, compared, inputs)


def _compared_elements(compared: TensorComparison) -> int:
    defined = compared.ruling.defined
    return compared.after.size if defined is None else int(np.count_nonzero(defined))


def _left_undefined(
    runner: FunctionRunner, slot: Slot, undefined: Undefined | None
) -> tuple[Array | None, DriftCause | None]:
    """The elements that the original leaves undefined, and why it does."""
    if undefined is not None and slot in undefined.elements:
        return undefined.elements[slot], DriftCause(
            FindingKind.OUT_OF_BOUNDS, str(undefined.operation)
        )
    original = runner.original
    if (elements := varying(original, slot)) is None:
        return None, None
    if original.differs_when_rerun(slot):
        return elements, LIKELY_RACE
    reason = "the module's result depends on uninitialised memory before any pass has run"
    return elements, DriftCause(FindingKind.UNINITIALISED, reason)
