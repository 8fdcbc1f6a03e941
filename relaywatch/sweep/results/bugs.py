"""Groups failures by their cause, so that one bug in forty models is reported once."""

from __future__ import annotations

from dataclasses import dataclass

from relaywatch.sweep.output.failure_pattern import where
from relaywatch.sweep.results.runs import (
    BaselineChange,
    Cause,
    RunVerdict,
    Sweep,
    SweepRun,
    by_model,
)


@dataclass(frozen=True)
class Bug:
    """The runs that fail from one cause. `where` describes their settings in words."""

    cause: Cause
    runs: tuple[SweepRun, ...]
    where: str

    @property
    def models(self) -> list[str]:
        """The names of the models that show it."""
        return list(by_model(self.runs))

    @property
    def is_known(self) -> bool:
        """Whether the baseline has this cause in every one of these runs."""
        return all(self.cause not in run.new_causes and run.change for run in self.runs)

    @property
    def example(self) -> SweepRun:
        """The run to point to: if possible a new failure, and one in which this is the culprit."""
        return min(
            self.runs,
            key=lambda run: (self.cause not in run.new_causes, run.causes[0] != self.cause),
        )


def bugs_of(sweep: Sweep) -> list[Bug]:
    """Return the sweep's bugs: new before known, and then the most widespread first."""
    causes = dict.fromkeys(cause for run in sweep.runs for cause in run.causes)
    bugs = [_bug(cause, sweep) for cause in causes]
    return sorted(bugs, key=lambda bug: (bug.is_known, -len(bug.models), -len(bug.runs)))


def _bug(cause: Cause, sweep: Sweep) -> Bug:
    runs = tuple(run for run in sweep.runs if cause in run.causes)
    models, wrong = by_model(runs), dict.fromkeys(run.setting for run in runs)
    # A run that another bug crashed ended early, so it does not show that this bug is absent.
    conclusive = (RunVerdict.CLEAN, RunVerdict.DRIFT)
    checked = [run for run in sweep.runs if run.model in models and run.verdict in conclusive]
    right = list(dict.fromkeys(run.setting for run in checked if run.setting not in wrong))
    words = where(list(wrong), right, len(sweep.settings))
    if any(run.setting in wrong and cause not in run.causes for run in checked):
        words += ", though not in each model"
    return Bug(cause, runs, words)


def unchecked_of(sweep: Sweep) -> list[list[SweepRun]]:
    """Return the runs without a verdict, grouped by their reason."""
    groups: dict[tuple[RunVerdict, str, bool], list[SweepRun]] = {}
    for run in sweep.runs:
        if run.verdict.is_unchecked:
            groups.setdefault((run.verdict, run.message, run.fails), []).append(run)
    return sorted(groups.values(), key=lambda runs: runs[0].change is BaselineChange.KNOWN)
