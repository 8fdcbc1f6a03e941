"""The `input` step: compares the module as it arrived with its reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relaywatch.check.entries import Entry
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import Undefined
from relaywatch.check.original.expected import Agreement, compare_results
from relaywatch.check.original.framework import compare_with_framework
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.operator_calls import Witness, WrongImport
from relaywatch.data.tensors import Array, Shape, Tensor, Uninitialised, Value
from relaywatch.errors import UsageError, brief
from relaywatch.frameworks.source import CannotCompare, SourceModel
from relaywatch.options.arrays import flat_arrays
from relaywatch.results import Status, WarningCode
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


def reference_of(runner: FunctionRunner, entry: Entry) -> object:
    """Return the user's reference, or else the model that the function was imported from."""
    given = runner.context.options.reference
    return given if entry.has_reference and given is not None else entry.imported


def check_input(
    runner: FunctionRunner, entry: Entry, undefined: Undefined | None
) -> tuple[Outcome, Compared]:
    """Return the outcome of `input`, and what it rests on."""
    reference = reference_of(runner, entry)
    if isinstance(reference, SourceModel):
        return _check_model(runner, entry, reference, undefined)
    if reference is not None:
        return _check_reference(runner, entry, undefined)
    if runner.context.options.reference is None:
        return Outcome(Status.UNCHANGED, "no reference was given"), Compared()
    reason = "the reference belongs to another module or function"
    return Outcome(Status.UNCHANGED, reason), Compared()


def _check_model(
    runner: FunctionRunner, entry: Entry, model: SourceModel, undefined: Undefined | None
) -> tuple[Outcome, Compared]:
    try:
        result = compare_with_framework(runner, entry, model, undefined)
    except CannotCompare as problem:
        message = f"{entry.name} was not compared with {model.framework}, since {problem}."
        if model.inputs is None:  # the user gave it
            raise UsageError(f"Bad `reference`: {message}") from None
        runner.context.warnings.add(WarningCode.REFERENCE_NOT_USED, message)
        return Outcome(Status.UNCHANGED, f"it was not compared with {model.framework}"), Compared()
    reason = _WRONG_FROM_THE_START
    if model.importer is not None:
        reason = f"the imported module differs from {model.framework} before any pass has run, "
        if result.wrong_import is None:
            reason += f"so suspect {model.importer}, or TVM's definition of an operator"
        else:
            reason += f"so suspect how {model.importer} converts {result.wrong_import.call.op}"
    outcome = _concluded(entry, result.agreement, reason, result.wrong_import)
    return outcome, Compared((model.framework,), result.agreement.share)


def _check_reference(
    runner: FunctionRunner, entry: Entry, undefined: Undefined | None
) -> tuple[Outcome, Compared]:
    """Raises `UsageError` if the reference does not fit."""
    original, options = runner.original, runner.context.options
    results = sum(slot.call == 0 for slot in original.tensors())
    expected, signature = expected_results(runner), runner.program.argument_sets.signature
    returned = len(original.result.calls[0].outputs)
    if len(expected) not in (results, returned) or not expected:
        raise UsageError(
            f"Bad `reference`: it gives {len(expected)} arrays, and {signature} "
            f"gives {returned or results}. Give one for each result, in order."
        )
    tolerance = options.reference_tolerance or options.tolerance
    agreement = compare_results(runner, 0, expected, tolerance, undefined)
    if not agreement.share:
        message = "Every element of `reference` is masked, so nothing was compared with it."
        runner.context.warnings.add(WarningCode.REFERENCE_NOT_USED, message)
        return Outcome(Status.UNCHANGED, "the reference is wholly masked"), Compared()
    outcome = _concluded(entry, agreement, _WRONG_FROM_THE_START)
    return outcome, Compared((REFERENCE,), agreement.share)


def _concluded(
    entry: Entry, agreement: Agreement, reason: str, wrong_import: WrongImport | None = None
) -> Outcome:
    """Gives a drift its reason, unless it has one, and keeps what `reduce` will need."""
    outcome = agreement.outcome
    if outcome.status is not Status.DRIFT:
        return outcome
    if entry.keep_witness is not None:
        expected = [each.before.array for each in agreement.compared]
        entry.keep_witness(Witness(agreement.inputs, expected, wrong_import))
    return replace(outcome, reason=outcome.reason or reason)


def expected_results(runner: FunctionRunner) -> tuple[Array, ...]:
    """Return what the user's `reference` gives for the first call."""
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
    assert callable(reference)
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
