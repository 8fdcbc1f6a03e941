"""Names the first operator that an importer got wrong, in the framework's own words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.original.expected import Agreement
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.dtypes import narrowest
from relaywatch.data.operator_calls import WrongImport
from relaywatch.data.tensors import Array
from relaywatch.explain.localize.imported import first_wrong_call
from relaywatch.frameworks.source import SourceModel, Traceable
from relaywatch.judge.distance import Distance, distance, floor
from relaywatch.results import OutputFigures, Status, WrongTensor, kind_of_figures

# Inner tensors agree within this share of the outputs' error, kept within these many roundings.
_SHARE_OF_ERROR, _LEAST_ROUNDINGS, _MOST_ROUNDINGS = 1 / 8, 2, 32
_WORST_TO_TYPICAL = 16


def first_wrong_operator(
    run: FunctionRunner,
    call: int,
    model: SourceModel,
    inputs: Mapping[str, Array],
    agreement: Agreement,
) -> WrongImport | None:
    """Return the operator from which a call's results go wrong, if inner tensors can show it."""
    if not isinstance(model.run, Traceable):
        return None
    try:
        trace = model.run.trace(inputs)
    except Exception:  # the drift stands without a name
        return None
    events, error = run.events(run.program.start, call), _allowed_error(run, agreement)
    tolerance = Distance(error, error * _WORST_TO_TYPICAL)
    found = first_wrong_call(trace, events, agreement.wrong_outputs, tolerance) if events else None
    if found is None or not found.outputs:
        return None
    names = {each.name for each in found.outputs}
    places = [at for at, name in enumerate(trace.outputs) if name in names]
    place = next((at for at in agreement.wrong_outputs if at in places), None)
    return WrongImport(model.framework, found, error, len(trace.calls), place)


def _allowed_error(run: FunctionRunner, agreement: Agreement) -> float:
    rounding = floor(narrowest([run.original.result.narrowest, "float32"])).typical
    gaps = (
        distance(each.after.array, each.before.array).typical
        for each in agreement.compared
        if each.ruling.status is Status.DRIFT and each.after.shape == each.before.shape
    )
    share = max(gaps, default=1.0) * _SHARE_OF_ERROR
    return min(max(share, rounding * _LEAST_ROUNDINGS), rounding * _MOST_ROUNDINGS)


def with_operator(agreement: Agreement, wrong: WrongImport) -> Outcome:
    """Return the outcome, with the operator as its `op` and the node as its first wrong tensor."""
    call, outcome = wrong.call, agreement.outcome
    result = call.outputs[0].tensor
    note = f"the module computes other values than {wrong.framework} here, from the same inputs"
    figures = OutputFigures(call.node, result.dtype, result.shape, Status.DRIFT, note=note)
    if wrong.output is not None:
        figures = outcome.outputs[wrong.output]
    expression = f"{call.op}({', '.join(each.name for each in call.inputs)})"
    tensor = WrongTensor(call.node, expression, figures)
    return replace(outcome, op=call.op, tensor=tensor, kind=kind_of_figures(outcome.outputs, None))
