"""The results of a sweep. The names of the dataclasses' fields are the saved format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.results._enum import TextEnum
from relaywatch.sweep.plan.axes import Setting


class RunVerdict(TextEnum):
    """A run's verdict, or why it has none. The worst is first."""

    DRIFT = "drift"
    CRASH = "crash"
    ERROR = "error"
    PENDING = "pending"  # the sweep was interrupted
    INCONCLUSIVE = "inconclusive"
    CLEAN = "clean"
    INAPPLICABLE = "inapplicable"  # the model's file fixes another batch size

    @property
    def is_wrong(self) -> bool:
        """Whether a pass was found at fault."""
        return self in (RunVerdict.DRIFT, RunVerdict.CRASH)

    @property
    def is_unchecked(self) -> bool:
        """Whether the run should have been checked, and was not."""
        return self in (RunVerdict.ERROR, RunVerdict.PENDING, RunVerdict.INCONCLUSIVE)

    @property
    def exit_code(self) -> int:
        """The exit code of a sweep whose worst run has this verdict."""
        return (
            1 if self.is_wrong else 2 if self is RunVerdict.ERROR else 3 if self.is_unchecked else 0
        )


class BaselineChange(TextEnum):
    """How a run differs from the same run in a baseline."""

    BROKEN = "newly broken"
    UNCHECKED = "newly unchecked"
    FIXED = "newly fixed"
    KNOWN = "known"


@dataclass(frozen=True)
class Cause:
    """A pass, and the operator that it got wrong. Failures with the same cause are one bug."""

    pass_name: str
    op: str | None = None

    def __str__(self) -> str:
        return self.pass_name + (f" on {self.op}" if self.op else "")


@dataclass(frozen=True)
class SweepRun:
    """The check of one model at one setting."""

    model: str
    setting: Setting
    verdict: RunVerdict
    message: str = ""
    causes: tuple[Cause, ...] = ()  # the culprit first
    link: str | None = None  # its report or its log, from the sweep's folder
    seconds: float = 0.0
    change: BaselineChange | None = None
    new_causes: tuple[Cause, ...] = ()  # those that the baseline's run lacks
    fixed_causes: tuple[Cause, ...] = ()  # the baseline's, if this run is clean

    @property
    def fails(self) -> bool:
        """Whether it makes the sweep fail. What the baseline already had does not."""
        return self.verdict.exit_code != 0 and self.change is not BaselineChange.KNOWN


@dataclass(frozen=True)
class Sweep:
    """Every run of a sweep. `baseline` names the sweep that it was compared with."""

    runs: tuple[SweepRun, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    baseline: str | None = None

    @property
    def verdict(self) -> RunVerdict:
        """The worst verdict of its runs. With a baseline, only new failures count."""
        return worst([RunVerdict.CLEAN, *(run.verdict for run in self.runs if run.fails)])

    @property
    def settings(self) -> list[Setting]:
        """Its distinct settings, in order."""
        return list(dict.fromkeys(run.setting for run in self.runs))


def worst(outcomes: Iterable[RunVerdict]) -> RunVerdict:
    """Return the worst of the verdicts."""
    return min(outcomes, key=list(RunVerdict).index)


def by_model(runs: Iterable[SweepRun]) -> dict[str, list[SweepRun]]:
    """Group runs by the name of their model."""
    rows: dict[str, list[SweepRun]] = {}
    for run in runs:
        rows.setdefault(run.model, []).append(run)
    return rows


def require_each_checked(runs: Sequence[SweepRun]) -> list[SweepRun]:
    """Turn into errors the runs of a model to which no setting applies. It was never checked."""
    applies = {run.model for run in runs if run.verdict is not RunVerdict.INAPPLICABLE}
    return [run if run.model in applies else replace(run, verdict=RunVerdict.ERROR) for run in runs]
