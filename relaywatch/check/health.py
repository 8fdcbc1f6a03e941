"""Whether the original, on these inputs, can test anything."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from relaywatch.check.comparison import varying
from relaywatch.check.programs import Programs
from relaywatch.check.version import FRESH, Slot
from relaywatch.data.dtypes import is_float
from relaywatch.data.tensors import Tensor
from relaywatch.execute.jobs import Run
from relaywatch.judge.distance import as_numbers, classes, relative_l2

_LEAST_RESPONSE = 1e-4
_LEAST_POISON = 1e4  # uninitialised memory is NaN in one call, and above this in the other
_REMEDY = "Give realistic `inputs`."


def finite_share(programs: Programs) -> float:
    tensors = list(programs.original.tensors().items())
    defined = finite = 0
    for slot, tensor in tensors:
        is_finite = classes(tensor.array) == 0
        undefined = None if is_finite.all() else varying(programs.original, slot)
        counted = is_finite if undefined is None else is_finite[~undefined]
        defined, finite = defined + counted.size, finite + int(np.count_nonzero(counted))
    return finite / defined if defined else 1.0


def examine(programs: Programs) -> str | None:
    """Warns of weaknesses. Returns the reason if nothing at all can be compared."""
    original, warn, entry = programs.original, programs.context.warn, programs.entry
    if opaque := original.result.calls[0].opaque_outputs:
        warn(f"{opaque} results of {entry} are not tensors or numbers, and were not compared.")
    first_call = {slot: t for slot, t in original.tensors().items() if slot.call == 0}
    if not any(tensor.size for tensor in first_call.values()):
        return f"{entry} has no results to compare"
    compared = comparable = 0
    is_in_doubt = not programs.is_slow or _may_be_undefined(programs)
    for slot, tensor in first_call.items():
        undefined = varying(original, slot) if is_in_doubt else None
        values = tensor.array if undefined is None else tensor.array[~undefined]
        compared += values.size
        comparable += int(np.count_nonzero(classes(values) != 1))
        if undefined is not None:
            warn(_undefined_warning(programs, slot, tensor.size - values.size, tensor.size))
        if values.size and (classes(values) == 1).all():
            warn(
                f"In the original, {slot.name} of {entry} is all NaN, so it tests little. {_REMEDY}"
            )
    if not compared:
        return f"every result of the original {entry} is undefined or differs from run to run"
    if not comparable:
        return f"every result of the original {entry} is NaN on these inputs"
    if _is_unresponsive(programs):
        warn(
            f"The outputs of {entry} barely respond to its inputs, so a bug may not show. "
            "Untrained weights or batch-norm statistics do this; use trained ones."
        )
    return None


def _may_be_undefined(programs: Programs) -> bool:
    """Whether there is a sign of it. If not, a slow original's rerun waits for a difference."""
    if programs.device is not None or programs.original.result.calls_out:
        return True
    arrays = (
        as_numbers(tensor.array) if tensor.array.itemsize > 1 else None
        for tensor in programs.original.tensors().values()
    )
    return any(array is None or not (np.abs(array) < _LEAST_POISON).all() for array in arrays)


def _undefined_warning(programs: Programs, slot: Slot, count: int, size: int) -> str:
    original = programs.original
    is_steady = original.tensors(FRESH).get(slot) == original.tensors()[slot]
    cause = "depend on uninitialised memory" if is_steady else "differ between two runs"
    return (
        f"In the original, {count} of {size} elements of {slot.name} of {programs.entry} {cause}. "
        "They were not compared."
    )


def _is_unresponsive(programs: Programs) -> bool:
    original, trial = programs.original, programs.trial
    start = programs.position_of(original)
    assert start is not None
    call = programs.calls(start)[0]
    parameters = trial.signature.parameters
    data = [
        (index, value)
        for index, value in enumerate(call.arguments)
        if isinstance(value, Tensor) and not parameters[index].is_weight and value.size > 1
    ]
    if not data:
        return False
    other = original.result.calls[1]
    shapes = [[t.shape for t in result.outputs] for result in original.result.calls]
    if trial.inputs[0] == trial.inputs[1] or shapes[0] != shapes[1]:
        # The same values in another order are still in the operators' domains.
        index, value = data[0]
        shuffled = np.random.default_rng(0).permutation(value.array.reshape(-1))
        changed = Tensor.of(shuffled.reshape(value.shape))
        if changed == value or not is_float(value.dtype):
            return False
        arguments = (*call.arguments[:index], changed, *call.arguments[index + 1 :])
        run = programs.run_calls(start, (replace(call, arguments=arguments),))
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
