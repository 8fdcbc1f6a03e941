"""Compares a sweep with an earlier one, to tell what is new."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.data.text import counted
from relaywatch.sweep.output.wording import listed
from relaywatch.sweep.results.runs import BaselineChange, RunVerdict, Sweep, SweepRun


def compare(sweep: Sweep, old: Sweep, name: str) -> Sweep:
    """Return `sweep` with each run marked by how it differs from the baseline `old`."""
    before = {(run.model, run.setting): run for run in old.runs}
    now = {(run.model, run.setting) for run in sweep.runs}
    warnings = list(sweep.warnings)
    if added := [model for model, setting in now if (model, setting) not in before]:
        warnings.append(
            f"The baseline lacks {counted(len(added), 'run')} of {listed(sorted(set(added)))}, "
            "so any failure there is new."
        )
    if gone := [model for model, setting in before if (model, setting) not in now]:
        warnings.append(
            f"This sweep lacks {counted(len(gone), 'run')} of {listed(sorted(set(gone)))} "
            "that the baseline has."
        )
    runs = tuple(_against(run, before.get((run.model, run.setting))) for run in sweep.runs)
    return replace(sweep, runs=runs, warnings=tuple(warnings), baseline=name)


def _against(run: SweepRun, old: SweepRun | None) -> SweepRun:
    """Mark one run. A failure that can no longer be checked is not fixed; a new culprit is new."""
    if run.verdict.is_wrong:
        new = tuple(cause for cause in run.causes if old is None or cause not in old.causes)
        return replace(
            run, change=BaselineChange.BROKEN if new else BaselineChange.KNOWN, new_causes=new
        )
    if run.verdict is RunVerdict.PENDING:
        return run
    if run.verdict.is_unchecked:
        is_known = old is not None and old.verdict is run.verdict
        return replace(run, change=BaselineChange.KNOWN if is_known else BaselineChange.UNCHECKED)
    if run.verdict is RunVerdict.CLEAN and old is not None and old.verdict.is_wrong:
        return replace(run, change=BaselineChange.FIXED, fixed_causes=old.causes)
    return run
