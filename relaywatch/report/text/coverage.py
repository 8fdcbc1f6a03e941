"""Words what a check covered: its functions, their inputs, and what checked the original."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from relaywatch.data.device import SIMULATOR
from relaywatch.data.text import counted
from relaywatch.report.text.numbers import number, percent
from relaywatch.results import (
    Coverage,
    FunctionCoverage,
    InputSource,
    Report,
    Status,
    Step,
    StepKind,
)

_MOST_NAMES = 6
_NOTHING_INDEPENDENT = (
    "nothing independent checked it, so a wrong import or operator would not show; give `reference`"
)
_NO_REFERENCE = "with no reference, a wrong import would not show"
_SOURCES = {
    InputSource.GIVEN: "given",
    InputSource.GENERATED: "generated",
    InputSource.MODULE: "from the module",
}


def coverage_rows(report: Report) -> list[tuple[str, str]]:
    """Return the rows `functions`, `inputs`, `original`, `never true`, `not run` and `ran on`."""
    coverage = report.coverage or Coverage()
    changed = _changed(report)
    names = [name for number, name in enumerate(report.module_names) if number in changed]
    if len(names) > 1:
        functions = (replace(f, name=f"{f.name} (module {f.module})") for f in coverage.functions)
        coverage = replace(coverage, functions=tuple(functions))
    ran = [function for function in coverage.functions if function.skip_code is None]
    rows = [("modules", _listed(names))] if len(names) > 1 else []
    if ran:
        total = len(coverage.kernels_run) + len(coverage.kernels_not_run)
        kernels = f"; {len(coverage.kernels_run):,} of {counted(total, 'kernel')} ran" * bool(total)
        rows.append(("functions", _listed(coverage.functions_run) + kernels))
        rows.append(("inputs", _inputs(ran, coverage)))
        rows.append(("original", _original(report, ran)))
        never_held = [outcome for function in ran for outcome in function.never_held]
        rows += [("never true", _listed(never_held))] if never_held and not report.culprit else []
    reasons: dict[str, list[str]] = {}
    for function in coverage.functions:
        if function.skip_code is not None:
            reason = function.reason or ""
            is_repeated = reason.rstrip(".") in (report.reason or "")
            reasons.setdefault("see above" if is_repeated else reason, []).append(function.name)
    lines = [f"{_listed(names)}: {reason}" for reason, names in reasons.items()]
    if ran and (unused := coverage.kernels_not_run):
        lines.append(f"{'kernel' if len(unused) == 1 else 'kernels'} {_listed(unused)}")
    rows += [("not run", "\n".join(lines))] if lines else []
    return rows + ([("ran on", places)] if (places := _places(report, coverage)) else [])


def _places(report: Report, coverage: Coverage) -> str:
    devices = [name for name in report.environment.get("device", "").split(", ") if name]
    real, count = (
        ", ".join(name for name in devices if name != SIMULATOR),
        len(coverage.kernels_simulated),
    )
    if not count:
        return real
    simulated = f"the GPU simulator, for {counted(count, 'kernel')}"
    if SIMULATOR in devices:
        simulated = f"{simulated}; the device's compiler was not run"
    return f"{real}; and {simulated}" if real else simulated


def has_several_modules(report: Report) -> bool:
    """Whether steps changed more than one module, so that a message must say which it is about."""
    return len(_changed(report)) > 1


def _changed(report: Report) -> set[int]:
    return {step.module for step in report.steps if step.status is not Status.UNCHANGED}


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    hidden = len(distinct) - _MOST_NAMES
    return ", ".join(distinct[:_MOST_NAMES]) + (f" and {hidden:,} more" if hidden > 0 else "")


def _inputs(functions: Sequence[FunctionCoverage], coverage: Coverage) -> str:
    names: dict[InputSource, list[str]] = {}
    for function in functions:
        for name, source in function.inputs.items():
            names.setdefault(source, []).append(name)
    calls = counted(sum(function.calls for function in functions), "call")
    if not any(function.calls for function in functions):
        text = ""
    elif not names:
        text = f"{calls}, with no arguments"
    elif len(names) == 1:
        text = f"{calls}, with inputs {_SOURCES.get(next(iter(names)), 'of unknown origin')}"
    else:
        known = ((names[source], word) for source, word in _SOURCES.items() if source in names)
        text = f"{calls}: " + "; ".join(f"{_listed(group)} {word}" for group, word in known)
    text = "; ".join(filter(None, [_replayed(functions), text]))
    if searched := sum(function.searched for function in functions):
        text += f"; {searched:,} more with other values or sizes"
    sizes = [f"{name} = {_runs(tried)}" for name, tried in coverage.sizes.items()]
    return text + "".join(f"; {each}" for each in sizes[:_MOST_NAMES])


def _replayed(functions: Sequence[FunctionCoverage]) -> str:
    replayed, made = sum(f.replayed for f in functions), sum(f.calls_made for f in functions)
    whose = " and ".join(dict.fromkeys(f"the {f.replayed_from}'s" for f in functions if f.replayed))
    if replayed < made:
        return f"{replayed:,} of {whose} {made:,} calls"
    return f"{whose} own {counted(replayed, 'call')}" if replayed else ""


def _runs(sizes: Sequence[int]) -> str:
    """Sorted sizes, with three or more in a row as `31 to 33`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sizes), lambda p: p[1] - p[0])]
    return ", ".join(f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(map(str, r)) for r in runs)


def _original(report: Report, functions: Sequence[FunctionCoverage]) -> str:
    inputs = {step.module: step for step in report.steps if step.kind is StepKind.INPUT}
    compared = [f for f in functions if f.compared_with and f.module in inputs]
    lines = [_agreement(function, inputs[function.module]) for function in compared]
    if len(functions) > 1:
        lines = [f"{function.name} {line}" for function, line in zip(compared, lines, strict=True)]
    lines += _operators(functions)
    if not lines:
        return _NOTHING_INDEPENDENT
    if others := [f.name for f in functions if f not in compared and not f.operators_compared]:
        lines.append(f"nothing independent checked {_listed(others)}")
    elif not compared:
        lines.append(_NO_REFERENCE)
    return "; ".join(dict.fromkeys(lines))


def _operators(functions: Sequence[FunctionCoverage]) -> list[str]:
    compared = {name for function in functions for name in function.operators_compared}
    wrong = {name for function in functions for name in function.operators_wrong}
    rest = {name for function in functions for name in function.operators_not_compared} - compared
    if not compared:
        return []
    lines = [f"TVM lowers {_listed(sorted(wrong))} wrongly"] if wrong else []
    if right := compared - wrong:
        which = counted(len(right), "other operator" if wrong else "operator")
        if len(right) == 1:
            lines.append(f"{min(right)} agrees with its definition")
        else:
            lines.append(f"{'' if wrong or rest else 'all '}{which} agree with their definitions")
    return lines + ([f"no definition checked {_listed(sorted(rest))}"] if rest else [])


def _agreement(function: FunctionCoverage, step: Step) -> str:
    other = " and ".join(function.compared_with)
    if step.status.is_wrong:
        return f"differs from {other}"
    share = function.compared_share or 1
    part = f" on the {percent(share)} of its results that were compared" if share < 1 else ""
    return f"agrees with {other}{part}" + (
        f" (relative L2 {number(step.error)})" if step.error else ""
    )
