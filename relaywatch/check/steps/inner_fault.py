"""Adds to the outcome of a graph step that drifts its first wrong tensor and its wrong rewrite."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.steps.comparison import Comparison
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.execution import Corrections, Run
from relaywatch.data.graph import Event, plain_op_name
from relaywatch.data.tensors import Array
from relaywatch.explain.localize.first_wrong import Divergence, first_wrong
from relaywatch.explain.localize.rewrites import RewriteSearch
from relaywatch.judge.distance import Distance, classes, distance, floor, scaled_errors
from relaywatch.judge.metrics import figures
from relaywatch.judge.rule import Ruling, describe_class_change
from relaywatch.results import FindingKind, Status, WrongTensor

_INNER_MARGIN = 8  # inner tensors are noisier than outputs
_MOST_RERUNS = {False: 24, True: 3}  # by whether a run is slow


def with_inner_fault(
    outcome: Outcome, comparison: Comparison, runner: FunctionRunner, before: int, after: int
) -> Outcome:
    """Return the outcome of the step from `before` to `after`, with where it goes wrong."""
    call, tolerance = comparison.call, _inner_tolerance(comparison)
    old, new = runner.events(before, call), runner.events(after, call)
    found = _first_wrong(comparison, old, new)

    def rerun(corrections: Corrections) -> tuple[Sequence[Event], bool]:
        if not corrections:
            return new, False
        calls = runner.program.calls(after)[: call + 1]
        run = runner.program.run_calls(after, calls, traced=True, corrections=corrections)
        if not isinstance(run, Run):
            return (), False
        now = dict(runner.runs_at(after).slots_of(run))
        pairs = ((now[each.slot].array, each.before.array) for each in comparison.wrong)
        return run.calls[call].events, all(_agree(*pair, tolerance) for pair in pairs)

    if outcome.kind is None and found is not None:  # a fault of memory lies in no one rewrite
        attributes = _attributes(runner, before, call), _attributes(runner, after, call)
        search = RewriteSearch(old, rerun, attributes, tolerance, _MOST_RERUNS[runner.is_slow])
        if confirmed := search.find(found):
            outcome, found = replace(outcome, rewrite=confirmed[0]), confirmed[1]
    return with_divergence(outcome, found, tolerance)


def with_first_wrong(
    outcome: Outcome, comparison: Comparison, old: Sequence[Event], new: Sequence[Event]
) -> Outcome:
    """Return the outcome with the first inner tensor that differs between two traces."""
    if not comparison.wrong:
        return outcome
    found = _first_wrong(comparison, old, new)
    return with_divergence(outcome, found, _inner_tolerance(comparison))


def _first_wrong(
    comparison: Comparison, old: Sequence[Event], new: Sequence[Event]
) -> Divergence | None:
    pairs = [(compared.before, compared.after) for compared in comparison.wrong]
    return first_wrong(old, new, pairs, _inner_tolerance(comparison))


def _agree(got: Array, want: Array, tolerance: Distance) -> bool:
    is_alike = got.shape == want.shape and np.array_equal(classes(got), classes(want))
    return is_alike and distance(got, want) <= tolerance


def _attributes(runner: FunctionRunner, position: int, call: int) -> dict[str, Hashable]:
    graph = runner.dataflow(position, runner.program.function_of(call))
    return {node.name: repr(node.attrs) for node in graph.nodes} if graph else {}


def _inner_tolerance(comparison: Comparison) -> Distance:
    """Tight enough for the error that the outputs show, and no tighter than rounding."""
    first, rounding = comparison.wrong[0], floor(comparison.precision.computed)
    shown = first.before.shape == first.after.shape and distance(
        first.after.array, first.before.array
    )
    scale = shown.typical / 10 / rounding.typical if shown and rounding.typical else 0
    return rounding * min(max(scale or _INNER_MARGIN, 1), _INNER_MARGIN)


def with_divergence(outcome: Outcome, found: Divergence | None, tolerance: Distance) -> Outcome:
    """Return the outcome with this as its first wrong tensor."""
    if found is None:
        return outcome
    site, got, want = found.site, found.got, found.want
    if got.shape == want.shape:
        errors = scaled_errors(got, want)
        limit = tolerance.worst if (errors > tolerance.worst).any() else tolerance.typical
        flipped = classes(got) != classes(want)
        note = describe_class_change(got[flipped]) or None
        kind = FindingKind.NOT_FINITE if note else FindingKind.WRONG_VALUES
        ruling = Ruling(Status.DRIFT, flipped if note else errors > limit, note=note, kind=kind)
    else:
        ruling = Ruling(
            Status.DRIFT, note=f"its shape was {list(want.shape)}", kind=FindingKind.WRONG_SHAPE
        )
    numbers = figures(site.name, got, want, ruling)
    tensor = WrongTensor(site.name, site.expression, numbers, found.cause)
    op = site.op if site.kernel is None else plain_op_name(site.op)
    return replace(outcome, op=op, kernel=site.kernel, tensor=tensor, wrong_arrays=(want, got))
