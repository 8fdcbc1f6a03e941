"""The `input` step: compares the module as it arrived with the user's reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relaywatch.check.entries import Entry
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot
from relaywatch.check.original.stray_reads import Undefined
from relaywatch.check.steps.comparison import History, SlotEvidence, TensorComparison, varying
from relaywatch.check.steps.outcome import ComparedValues, Outcome
from relaywatch.check.steps.symptoms import LIKELY_RACE, DriftCause, with_symptom
from relaywatch.data.tensors import Array, Shape, Tensor, Uninitialised, Value
from relaywatch.errors import UsageError, brief
from relaywatch.judge.reference import rule_on_reference
from relaywatch.judge.rule import Ruling
from relaywatch.options.arrays import flat_arrays
from relaywatch.results import FindingKind, Status, WarningCode
from relaywatch.results.coverage import REFERENCE

_WRONG_FROM_THE_START = (
    "the module differs from the reference before any pass has run, so suspect the importer, "
    "the lowering of an operator, or the reference itself"
)


@dataclass(frozen=True)
class Compared:
    """What the original's results were compared with, and the share of their elements."""

    names: tuple[str, ...] = ()
    share: float | None = None


def check_input(
    runner: FunctionRunner, entry: Entry, undefined: Undefined | None
) -> tuple[Outcome, Compared]:
    """Return the outcome of `input`, and what it rests on."""
    if runner.context.options.reference is None:
        reason = "no reference was given"
    elif not entry.has_reference:
        reason = "the reference belongs to another module or function"
    else:
        outcome, share = _check_reference(runner, undefined)
        return outcome, Compared((REFERENCE,), share) if share else Compared()
    return Outcome(Status.UNCHANGED, reason), Compared()


def _check_reference(runner: FunctionRunner, undefined: Undefined | None) -> tuple[Outcome, float]:
    """Return the outcome of `input`, and the share of the results' elements that were compared.

    Raises `UsageError` if the reference does not fit.
    """
    original, options = runner.original, runner.context.options
    tolerance = options.reference_tolerance or options.tolerance
    results = [(slot, tensor) for slot, tensor in original.tensors().items() if slot.call == 0]
    expected, signature = _expected(runner), runner.program.argument_sets.signature
    returned = len(original.result.calls[0].outputs)
    if len(expected) not in (len(results), returned) or not expected:
        raise UsageError(
            f"Bad `reference`: it gives {len(expected)} arrays, and {signature} "
            f"gives {returned or len(results)}. Give one for each result, in order."
        )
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
    if not share:
        message = "Every element of `reference` is masked, so nothing was compared with it."
        runner.context.warnings.add(WarningCode.REFERENCE_NOT_USED, message)
        return Outcome(Status.UNCHANGED, "the reference is wholly masked"), share
    found = [item.figures for item in compared]
    status = max((item.status for item in found), key=lambda status: status.concern)
    errors = [item.relative_l2 for item in found if item.relative_l2 is not None]
    reason = _WRONG_FROM_THE_START if status is Status.DRIFT else None
    outcome = Outcome(
        status,
        reason,
        tuple(found),
        max(errors, default=None),
        compared_values=ComparedValues(compared),
    )
    if symptom is not None and undefined is not None:
        outcome = replace(outcome, kernel=undefined.read.kernel)
    return with_symptom(outcome, symptom), share


def _compared_elements(compared: TensorComparison) -> int:
    defined = compared.ruling.defined
    return compared.after.size if defined is None else int(np.count_nonzero(defined))


def _left_undefined(
    runner: FunctionRunner, slot: Slot, undefined: Undefined | None
) -> tuple[Array | None, DriftCause | None]:
    """The elements that the original leaves undefined, and why it does."""
    if undefined is not None and slot in undefined.elements:
        return undefined.elements[slot], DriftCause(FindingKind.OUT_OF_BOUNDS, str(undefined.read))
    original = runner.original
    if (elements := varying(original, slot)) is None:
        return None, None
    if original.differs_when_rerun(slot):
        return elements, LIKELY_RACE
    reason = "the module's result depends on uninitialised memory before any pass has run"
    return elements, DriftCause(FindingKind.UNINITIALISED, reason)


def _expected(runner: FunctionRunner) -> tuple[Array, ...]:
    reference, argument_sets = runner.context.options.reference, runner.program.argument_sets
    # A kernel's output that is written through a pointer cannot be told from one that is updated.
    buffers = argument_sets.generated.intersection(
        runner.updated if argument_sets.signature.is_kernel else ()
    )
    if isinstance(reference, tuple):
        if unknown := sorted(argument_sets.generated - buffers):
            names = ", ".join(argument_sets.signature.parameters[i].name for i in unknown)
            raise UsageError(
                f"`reference` is a fixed result, but the inputs {names} would be generated. Give "
                f"the `inputs` that it belongs to, or a callable, for {argument_sets.signature}"
            )
        return reference
    assert reference is not None
    values = {
        i: v for i, v in enumerate(argument_sets.inputs[0]) if not isinstance(v, Uninitialised)
    }
    takes_all = _accepts(reference, len(values))
    inputs = [_plain(value) for index, value in values.items() if takes_all or index not in buffers]
    try:
        with np.errstate(all="ignore"):
            result = reference(*inputs)
    except Exception as error:
        raise UsageError(
            f"`reference` raised {brief(error)}. It is called with one NumPy array for each input "
            f"of {argument_sets.signature}"
        ) from error
    return flat_arrays(result, "the result of `reference`")


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def _plain(value: Value) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, Shape):
        return value.dims
    return value.array.copy() if isinstance(value, Tensor) else value
