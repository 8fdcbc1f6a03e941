"""The sentences of a sweep, shared by the terminal and the page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from relaywatch.data.text import counted
from relaywatch.sweep.plan.axes import varying
from relaywatch.sweep.results.bugs import Bug, bugs_of
from relaywatch.sweep.results.runs import BaselineChange, RunVerdict, Sweep, SweepRun, by_model

MARKS = {
    RunVerdict.DRIFT: "✗",
    RunVerdict.CRASH: "!",
    RunVerdict.ERROR: "E",
    RunVerdict.PENDING: ".",
    RunVerdict.INCONCLUSIVE: "?",
    RunVerdict.CLEAN: "✓",
    RunVerdict.INAPPLICABLE: "-",
}


def listed(names: Sequence[str], most: int = 4) -> str:
    """Join names with commas, and shorten a long list to `most` names and a count."""
    if len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more"


def headline(sweep: Sweep) -> str:
    """Return the summary's first line, which begins with its mark."""
    total, models = counted(len(sweep.runs), "run"), counted(len(by_model(sweep.runs)), "model")
    failing = [run for run in sweep.runs if run.fails]
    wrong = [run for run in failing if run.verdict.is_wrong]
    newly = "newly " if sweep.baseline else ""
    if pending := sum(run.verdict is RunVerdict.PENDING for run in failing):
        return f"? interrupted: {pending} of {total} still to do"
    if wrong:
        bugs = [bug for bug in bugs_of(sweep) if not bug.is_known]
        return (
            f"✗ {counted(len(bugs), 'bug')}: {len(wrong)} of {total} {newly}wrong, "
            f"in {len(by_model(wrong))} of {models}"
        )
    if failing:
        return f"? {sweep.verdict}: {len(failing)} of {total} {newly}not checked"
    if any(run.change is BaselineChange.KNOWN for run in sweep.runs):
        return f"✓ nothing new fails in {total} of {models}"
    return f"✓ clean: {total} of {models}"


def tally(sweep: Sweep) -> dict[RunVerdict, int]:
    """Count the runs with each verdict that occurs, worst first."""
    counts = Counter(run.verdict for run in sweep.runs)
    return {outcome: counts[outcome] for outcome in RunVerdict if counts[outcome]}


def extent(runs: Sequence[SweepRun]) -> str:
    """Say how many runs these are, and of which models."""
    return f"{counted(len(runs), 'run')} of {listed(list(by_model(runs)))}"


def bug_title(bug: Bug) -> str:
    """Name a bug's cause, how it shows, and in how many models."""
    verdicts = [str(run.verdict) for run in bug.runs if run.causes[0] == bug.cause]
    kind = " and ".join(dict.fromkeys(verdicts)) or "after another bug"
    return f"{bug.cause}: {kind} in {counted(len(bug.models), 'model')}"


def run_label(run: SweepRun, sweep: Sweep) -> str:
    """Name a run by its model, and by its values on the axes that vary."""
    axes = list(varying(sweep.settings))
    return f"{run.model} at {run.setting.label(axes)}" if axes else run.model


def changes(sweep: Sweep) -> list[tuple[BaselineChange, str]]:
    """Return a line for each cause that has appeared or disappeared since the baseline."""
    groups: dict[tuple[BaselineChange, str], list[SweepRun]] = {}
    for change in (BaselineChange.BROKEN, BaselineChange.UNCHECKED, BaselineChange.FIXED):
        for run in (run for run in sweep.runs if run.change is change):
            for cause in run.new_causes or run.fixed_causes or (run.verdict,):
                groups.setdefault((change, str(cause)), []).append(run)
    lines = []
    for (change, what), runs in groups.items():
        few = " and ".join(run_label(run, sweep) for run in runs[:2])
        lines.append((change, f"{what}, in {few if len(runs) <= 2 else extent(runs)}"))
    if known := [run for run in sweep.runs if run.change is BaselineChange.KNOWN]:
        lines.append((BaselineChange.KNOWN, extent(known)))
    return lines
