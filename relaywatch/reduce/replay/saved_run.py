"""Reads what a reduction needs from a run folder."""

from __future__ import annotations

from dataclasses import dataclass, replace

from relaywatch.data.operator_calls import WrongImport
from relaywatch.debug.saved_step import SavedStep, open_step, reading
from relaywatch.errors import UsageError
from relaywatch.results import Finding, Report, StepKind, chosen_step
from relaywatch.runfolder.wrong_import import read_wrong_import


@dataclass(frozen=True)
class SavedRun(SavedStep):
    """A step that is wrong. It is the culprit of `report`, whatever the run's own was."""

    finding: Finding
    wrong_import: WrongImport | None = None  # the operator to blame, if the step is `input`

    @property
    def step_kind(self) -> StepKind:
        """Whether the culprit is a pass, or a step such as `input` or `codegen`."""
        return self.step.kind

    @property
    def has_state(self) -> bool:
        """Whether the failure shows in a call that needs earlier ones."""
        return any(call.objects for call in self.calls)

    def changes(self, start: int) -> list[int]:
        """Return the positions of the changed steps, from `start` up to the culprit."""
        steps = self.module.steps
        return [at for at in range(start, self.position) if getattr(steps[at], "snapshot", None)]


def open_finding(report: Report, wanted: int | str | None) -> SavedRun:
    """Load a wrong step, by default the culprit. Raises `UsageError` if it cannot be reduced."""
    if report.culprit is None:
        raise UsageError(
            f"This run is {report.verdict}, so there is nothing to reduce. "
            "Give a run whose verdict is drift or crash."
        )
    step = chosen_step(report, wanted)
    finding = next((each for each in report.findings if step and each.step == step.index), None)
    if step is None or finding is None:
        wrong = ", ".join(f"{each.pass_name} ({each.step})" for each in report.findings)
        raise UsageError(f"This run has no wrong step {wanted!r}. These can be reduced: {wrong}.")
    saved = open_step(report, step)
    with reading(saved.folder):
        is_import = step.kind is StepKind.INPUT and finding is report.culprit
        wrong_import = read_wrong_import(saved.folder) if is_import else None
    saved = replace(saved, report=replace(report, findings=(finding,)))
    return SavedRun(**vars(saved), finding=finding, wrong_import=wrong_import)
