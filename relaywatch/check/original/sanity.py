"""Finds out whether the original, on these inputs, gives results that can test anything."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import Slot
from relaywatch.check.executions.undefined import undefined_arithmetic
from relaywatch.check.steps.comparison import by_arithmetic, varying
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import Run
from relaywatch.data.recording import Skip
from relaywatch.data.tensors import Tensor
from relaywatch.data.text import counted
from relaywatch.judge.distance import classes, relative_l2
from relaywatch.report.text.numbers import percent
from relaywatch.results import SkipCode, WarningCode

_LEAST_RESPONSE = 1e-4
_REMEDY = "Give realistic `inputs`."


def finite_share(runner: FunctionRunner) -> float:
    """Return the share of the original's defined result elements that are finite."""
    tensors = list(runner.original.tensors().items())
    defined = finite = 0
    for slot, tensor in tensors:
        is_finite = classes(tensor.array) == 0
        undefined = None if is_finite.all() else varying(runner.original, slot)
        counted = is_finite if undefined is None else is_finite[~undefined]
        defined, finite = defined + counted.size, finite + int(np.count_nonzero(counted))
    return finite / defined if defined else 1.0


def defined_share(runner: FunctionRunner) -> float:
    """Return the share of a quick original's result elements that need no undefined arithmetic."""
    undefined = undefined_arithmetic(runner.original) if runner.is_worth_rerunning else None
    total = sum(tensor.size for tensor in runner.original.tensors().values())
    masks = undefined.elements.values() if undefined else ()
    return 1 - sum(int(np.count_nonzero(mask)) for mask in masks) / max(total, 1)


def check_arithmetic(runner: FunctionRunner) -> Skip | None:
    """Warn of results that depend on undefined arithmetic. If all do, return that."""
    if (undefined := undefined_arithmetic(runner.original)) is None:
        return None
    tensors, entry = runner.original.tensors(), runner.program.entry
    masks = (by_arithmetic(runner.original, slot) for slot in tensors)
    count = sum(int(np.count_nonzero(mask)) for mask in masks if mask is not None)
    total = sum(tensor.size for tensor in tensors.values())
    if count == total:
        return _nothing(
            f"every result of the original {entry} is undefined, since {undefined.operation}. "
            "Give `inputs` that are valid for it"
        )
    runner.context.warnings.add(
        WarningCode.UNDEFINED_ARITHMETIC,
        f"In the original, {percent(count / total)} of the results of {entry} are undefined, since "
        f"{undefined.operation}. They were not compared.",
    )
    return None


def check_comparable(runner: FunctionRunner) -> Skip | None:
    """Warn of results that test little. If nothing at all can be compared, return why."""
    original, warn, entry = runner.original, runner.context.warnings.add, runner.program.entry
    if opaque := original.result.calls[0].opaque_outputs:
        warn(
            WarningCode.OPAQUE_RESULTS,
            f"{entry} gives {counted(opaque, 'object')}. Only tensors and numbers are compared.",
        )
    first_call = {slot: t for slot, t in original.tensors().items() if slot.call == 0}
    if not any(tensor.size for tensor in first_call.values()):
        return _nothing(f"{entry} has no results to compare")
    compared = comparable = 0
    for slot, tensor in first_call.items():
        undefined = varying(original, slot) if runner.is_worth_rerunning else None
        values = tensor.array if undefined is None else tensor.array[~undefined]
        compared += values.size
        comparable += int(np.count_nonzero(classes(values) != 1))
        if undefined is not None:
            warn(*_undefined_warning(runner, slot, tensor.size - values.size, tensor.size))
        if values.size and (classes(values) == 1).all():
            warn(
                WarningCode.ALL_NAN,
                f"In the original, {slot.name} of {entry} is all NaN, so it tests little. "
                + _REMEDY,
            )
    if not compared:
        return _nothing(
            f"every result of the original {entry} is undefined or differs from run to run"
        )
    if not comparable:
        return _nothing(f"every result of the original {entry} is NaN on these inputs")
    if _is_unresponsive(runner):
        warn(
            WarningCode.UNRESPONSIVE_OUTPUTS,
            f"The outputs of {entry} barely respond to its inputs, so a bug may not show. "
            "Untrained weights or batch-norm statistics do this; use trained ones.",
        )
    return None


def _nothing(reason: str) -> Skip:
    return Skip(SkipCode.NOTHING_TO_COMPARE, reason)


def _undefined_warning(
    runner: FunctionRunner, slot: Slot, count: int, size: int
) -> tuple[WarningCode, str]:
    is_steady = not runner.original.differs_when_rerun(slot)
    cause = "depend on uninitialised memory" if is_steady else "differ between two runs"
    code = WarningCode.UNINITIALISED_ORIGINAL if is_steady else WarningCode.UNREPEATABLE_ORIGINAL
    return code, (
        f"In the original, {count} of {size} elements of {slot.name} of {runner.program.entry} "
        f"{cause}. They were not compared."
    )


def _is_unresponsive(runner: FunctionRunner) -> bool:
    original, argument_sets = runner.original, runner.program.argument_sets
    start = runner.program.start
    call = runner.program.calls(start)[0]
    parameters = argument_sets.signature.parameters
    data = [
        (index, value)
        for index, value in enumerate(call.arguments)
        if isinstance(value, Tensor) and not parameters[index].is_weight and value.size > 1
    ]
    if not data:
        return False
    other = original.result.calls[1]
    shapes = [[t.shape for t in result.outputs] for result in original.result.calls]
    if argument_sets.inputs[0] == argument_sets.inputs[1] or shapes[0] != shapes[1]:
        # The same values in another order are still in the operators' domains.
        index, value = data[0]
        shuffled = np.random.default_rng(0).permutation(value.array.reshape(-1))
        changed = Tensor.of(shuffled.reshape(value.shape))
        if changed == value or not is_float(value.dtype):
            return False
        arguments = (*call.arguments[:index], changed, *call.arguments[index + 1 :])
        run = runner.program.run_calls(start, (replace(call, arguments=arguments),))
        if not isinstance(run, Run):
            return False
        other = run.calls[0]
    pairs = zip(original.result.calls[0].outputs, other.outputs, strict=False)
    responses = [
        relative_l2(second.array, first.array) if first.shape == second.shape else 1.0
        for first, second in pairs
        if is_float(first.dtype) and first.size > 1
    ]
    return bool(responses) and all(r is not None and r < _LEAST_RESPONSE for r in responses)
