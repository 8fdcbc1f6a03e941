"""Gives the modules and the tensors of a saved step. `Report` and `relaywatch show` call this."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from relaywatch.check import TracedStep, trace_step
from relaywatch.data.recording import Interruption
from relaywatch.data.tensors import Array
from relaywatch.debug.saved_step import SavedStep, open_step, reading
from relaywatch.errors import UsageError
from relaywatch.execute.pool import Pool
from relaywatch.explain.localize.alignment import align
from relaywatch.ir.editing.rebuild import restore
from relaywatch.ir.modules import on_deep_stack
from relaywatch.results import DiffNode, Report, Step, StepModules, StepTensors

_MOST_NAMES = 30


def modules_of(report: Report, step: Step) -> StepModules:
    """Return the modules before and after a step."""
    saved = open_step(report, step)
    sides = [saved.snapshot_before(saved.position + ahead) for ahead in (0, 1)]
    with reading(saved.folder):
        before, after = on_deep_stack(lambda: [restore(snapshot) for snapshot in sides])
    return StepModules(before, None if _never_returned(saved) else after)


def tensors_of(report: Report, step: Step, name: str | None, output: int | None) -> StepTensors:
    """Return an inner tensor, an output, or else the first that is wrong."""
    if name is not None and output is not None:
        raise UsageError("Give `name` or `output`, not both.")
    traced, first = _traced(open_step(report, step)), _first_wrong_name(report, step)
    before, after = traced.before, traced.after
    if output is not None:
        names = list(after.outputs)
        if not -len(names) <= output < len(names):
            raise LookupError(f"There is no output {output}. They are: {', '.join(names)}.")
        name = names[output]
    elif name in (None, first) and traced.wrong is not None:
        return _copied(*traced.wrong)
    if name is None:
        name = first if first and first in after.inner else _first_to_differ(traced)
    if name in after.outputs:
        return _copied(before.outputs.get(name), after.outputs[name])
    if name not in after.inner:
        known = [*after.outputs, *after.inner]
        listed = ", ".join(known[:_MOST_NAMES]) + (", …" if known[_MOST_NAMES:] else "")
        raise LookupError(f"Step {step.index} leaves no tensor {name!r}. It has: {listed}.")
    expected = before.inner.get(_name_before(report, step, name, before.inner))
    actual = after.inner[name]
    if expected is not None and expected.shape != actual.shape and expected.size == actual.size:
        expected = align(expected, actual).apply(expected, actual.shape)
    return _copied(expected, actual)


def all_tensors_of(report: Report, step: Step) -> dict[str, Array]:
    """Return `before/NAME` and `after/NAME` for every tensor, and the first wrong one."""
    traced = _traced(open_step(report, step))
    sides = {"before": traced.before, "after": traced.after}
    return dict(zip(("expected", "actual"), traced.wrong or (), strict=False)) | {
        f"{when}/{name}": array
        for when, side in sides.items()
        for name, array in {**side.inner, **side.outputs}.items()
    }


def _traced(saved: SavedStep) -> TracedStep:
    """Runs the step on each saved set of inputs, until one shows what the report says."""
    step, report = saved.step, saved.report
    finding = next((each for each in report.findings if each.step == step.index), None)
    options = replace(saved.options, entry=(finding and finding.function) or saved.options.entry)
    found: list[TracedStep] = []
    problem = "it did not return" if _never_returned(saved) else None
    with closing(Pool(1)) as pool:
        for inputs in () if problem else saved.inputs:
            with suppress(UsageError):  # they are another function's
                own, calls = replace(options, inputs=inputs), saved.calls or saved.script_calls
                traced = trace_step(saved.module, saved.position, own, pool, calls)
                if isinstance(traced, str):
                    problem = problem or traced
                    continue
                found.append(traced)
                if traced.status.is_wrong or not step.status.is_wrong or saved.position < 0:
                    break
    if not found:
        raise LookupError(
            f"{step.pass_name} (step {step.index}) has no tensors: {problem or 'no inputs fit it'}."
        )
    best = max(found, key=lambda traced: traced.status.is_wrong)
    if isinstance(reference := saved.options.reference, tuple):
        outputs = dict(zip(best.after.outputs, reference, strict=False))
        return replace(best, before=replace(best.before, inner={}, outputs=outputs))
    return best


def _never_returned(saved: SavedStep) -> bool:
    own = saved.module.steps[saved.position : saved.position + 1] if saved.position >= 0 else []
    return any(isinstance(step, Interruption) for step in own)


def _first_wrong_name(report: Report, step: Step) -> str | None:
    tensors = (each.tensor for each in report.findings if each.step == step.index and step.index)
    return next((tensor.name for tensor in tensors if tensor is not None), None)


def _first_to_differ(traced: TracedStep) -> str:
    old: Mapping[str, Array] = traced.before.outputs
    outputs = traced.after.outputs
    if not outputs:
        raise LookupError("This step gives no tensor. Name an inner one with `name`.")
    is_same = {n: n in old and old[n].tobytes() == new.tobytes() for n, new in outputs.items()}
    return min(outputs, key=is_same.__getitem__)


def _name_before(report: Report, step: Step, name: str, before: Mapping[str, Array]) -> str:
    """The name of a tensor's partner in the graph diff, since passes number their results anew."""
    graph = report.diffs[step.index].graph if step.index in report.diffs else None
    plain = name.partition("#")[0].partition("[")[0]
    after = [n for n in graph.after if n.computes and plain in _names_of(n)] if graph else []
    if graph is None or not after:
        return name
    partner = min(after, key=lambda node: node.group is not None).partner
    names = [] if partner is None else _names_of(graph.before[partner])
    return next((n for each in names if (n := each + name.removeprefix(plain)) in before), "")


def _names_of(node: DiffNode) -> list[str]:
    return [f"{node.group}.{node.name}", node.name] if node.group else [node.name]


def _copied(expected: Array | None, actual: Array) -> StepTensors:
    return StepTensors(None if expected is None else np.array(expected), np.array(actual))
