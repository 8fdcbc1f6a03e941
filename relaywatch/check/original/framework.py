"""Compares the original with the model that it was imported from, run in its own framework."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relaywatch.check.entries import Entry
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import Undefined
from relaywatch.check.original.expected import Agreement, compare_results
from relaywatch.check.original.first_operator import first_wrong_operator, with_operator
from relaywatch.check.original.model_inputs import model_inputs, runs_to_compare
from relaywatch.data.operator_calls import WrongImport
from relaywatch.data.tensors import Array, Tensor
from relaywatch.errors import UsageError, brief
from relaywatch.frameworks.source import CannotCompare, SourceModel
from relaywatch.judge.distance import classes, distance, floor
from relaywatch.results import Status, WarningCode


@dataclass(frozen=True)
class FrameworkResult:
    """The comparison of one call, and the operator to blame if it is a drift."""

    agreement: Agreement
    wrong_import: WrongImport | None = None


def compare_with_framework(
    runner: FunctionRunner, entry: Entry, model: SourceModel, undefined: Undefined | None
) -> FrameworkResult:
    """Return the first call that is wrong, or else the one of most concern.

    If no call can be compared, raises `CannotCompare`, or `UsageError` with the model's `remedy`.
    """
    results: list[FrameworkResult] = []
    rejections: list[Exception] = []
    for run, call in _calls(runs_to_compare(runner, model, lambda: bool(results))):
        inputs = model_inputs(run.program.argument_sets, call, model)
        try:
            with np.errstate(all="ignore"):
                expected = list(model.run(inputs))
        except CannotCompare:
            raise
        except Exception as error:  # whatever the framework raises for inputs that it rejects
            rejections.append(error)
            continue
        own = undefined if run is runner else None
        result = _compare(run, call, entry, model, inputs, expected, own)
        if result.agreement.outcome.status is Status.DRIFT:
            return result
        results.append(result)
    if compared := [result for result in results if result.agreement.share]:
        return max(compared, key=lambda result: result.agreement.outcome.status.concern)
    if results:
        raise CannotCompare("it defines none of its results on these inputs. Give `inputs`")
    cause = brief(rejections[0], 250).rstrip(".") if rejections else "the module does not run"
    if model.remedy is not None:
        problem = f"{model.framework} cannot run the model on these inputs ({cause})"
        raise UsageError(f"{problem}. {model.remedy}") from next(iter(rejections), None)
    raise CannotCompare(f"it cannot run the model on these inputs ({cause}). Give other `inputs`")


def _calls(runs: Iterator[FunctionRunner]) -> Iterator[tuple[FunctionRunner, int]]:
    for run in runs:
        inputs = run.program.argument_sets.inputs
        yield from ((run, at) for at, values in enumerate(inputs) if values not in inputs[:at])


def _compare(
    run: FunctionRunner,
    call: int,
    entry: Entry,
    model: SourceModel,
    inputs: Mapping[str, Array],
    given: Sequence[Array],
    undefined: Undefined | None,
) -> FrameworkResult:
    outputs, options = run.original.result.calls[call].outputs, run.context.options
    if len(given) != len(outputs) or not all(isinstance(each, np.ndarray) for each in given):
        raise CannotCompare(f"it gives {len(given)} results, and the module {len(outputs)} tensors")
    is_generated = bool(run.program.argument_sets.generated)
    expected = [
        _like(output, want, model, is_generated)
        for output, want in zip(outputs, given, strict=True)
    ]
    tolerance = options.tolerance or model.tolerance
    agreement = compare_results(run, call, expected, tolerance, undefined)
    if agreement.outcome.status is not Status.DRIFT:
        return FrameworkResult(agreement)
    _require_repeatable(model, inputs, given)
    # Inner tensors can be matched only in a module that is just as the importer made it.
    is_as_imported = model.inputs is not None or entry.imported is not None
    if not is_as_imported or model.tolerance is not None or agreement.outcome.kind is not None:
        return FrameworkResult(agreement)
    wrong = first_wrong_operator(run, call, model, inputs, agreement)
    if wrong is None:
        return FrameworkResult(agreement)
    has_nan = any((classes(each.tensor.array) == 1).any() for each in wrong.call.inputs)
    if wrong.call.has_ties or (has_nan and is_generated):
        run.context.warnings.add(
            WarningCode.REFERENCE_NOT_USED,
            f"Some results were not compared with {model.framework}, since they depend on what "
            f"{wrong.call.op} does with {'NaN' if has_nan else 'equal values'}.",
        )
        for at in agreement.wrong_outputs:
            expected[at] = np.ma.masked_array(outputs[at].array, True)
        return FrameworkResult(compare_results(run, call, expected, tolerance, undefined))
    return FrameworkResult(replace(agreement, outcome=with_operator(agreement, wrong)), wrong)


def _like(output: Tensor, want: Array, model: SourceModel, is_generated: bool) -> Array:
    """The framework's result in the module's layout, with what cannot be compared masked."""
    got = output.array
    if want.size == output.size == 1:
        want = want.reshape(output.shape)
    if model.may_move_channels and want.ndim > 2:
        fitting = [a for a in (np.moveaxis(want, -1, 1), want) if a.shape == output.shape]
        want = min(fitting, key=lambda array: distance(got, array).typical, default=want)
    if is_generated and want.shape == output.shape:
        # Made-up inputs may be outside an operator's domain, and TVM need not propagate the NaN.
        is_open = (classes(want) == 1) & (classes(got) != 1)
        return np.ma.masked_array(want, is_open) if is_open.any() else want
    return want


def _require_repeatable(
    model: SourceModel, inputs: Mapping[str, Array], first: Sequence[Array]
) -> None:
    with np.errstate(all="ignore"):
        pairs = zip(model.run(inputs), first, strict=True)
    if not all(a.shape == b.shape and distance(a, b) <= floor(b.dtype.name) for a, b in pairs):
        raise CannotCompare("its results differ from one run to the next")
