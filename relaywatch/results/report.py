"""What a check found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from relaywatch.results._enum import TextEnum
from relaywatch.results.causes import FindingKind, SkipCode, StepKind, WarningCode
from relaywatch.results.changes import Changes
from relaywatch.results.coverage import Coverage
from relaywatch.results.diffs import StepDiff
from relaywatch.results.places import WrongRewrite, WrongStore
from relaywatch.results.reduction import Reduction
from relaywatch.results.tuning import LogUse, RecordPlace
from relaywatch.results.values import StepModules, StepTensors


class Status(TextEnum):
    """What a step did to the results. The members are in rising order of concern."""

    UNCHANGED = "unchanged"
    EXACT = "exact"
    ROUNDING = "rounding"
    LOSSY = "lossy"
    SKIPPED = "skipped"
    DRIFT = "drift"
    CRASH = "crash"

    @property
    def concern(self) -> int:
        """Its rank, by which the worse of two is found."""
        return list(Status).index(self)

    @property
    def is_wrong(self) -> bool:
        """Whether the step is a finding."""
        return self in (Status.DRIFT, Status.CRASH)


class Verdict(TextEnum):
    """The result of a whole run. `check/verdict.py` decides it."""

    CLEAN = "clean"
    DRIFT = "drift"
    CRASH = "crash"
    INCONCLUSIVE = "inconclusive"

    @property
    def exit_code(self) -> int:
        """0 for clean, 1 for a drift or a crash, and 3 for inconclusive."""
        return {Verdict.CLEAN: 0, Verdict.INCONCLUSIVE: 3}.get(self, 1)


@dataclass(frozen=True)
class OutputFigures:
    """How far one tensor is from what it should be. Errors cover the elements finite in both."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    status: Status
    wrong_elements: int = 0
    elements: int = 0
    max_abs_error: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    rounding_l2: float | None = None  # what rounding alone gives, where that was measured
    where: str | None = None
    note: str | None = None
    kind: FindingKind | None = None  # for a drift: wrong values, a wrong shape, or not finite

    @property
    def wrong_share(self) -> float:
        """The share of the compared elements that are wrong."""
        return self.wrong_elements / self.elements if self.elements else 0.0


@dataclass(frozen=True)
class Step:
    """One pass applied to one of the user's modules, or `input`, `schedule` or `codegen`."""

    index: int
    pass_name: str
    status: Status
    reason: str | None = None
    module: int = 0
    parents: tuple[str, ...] = ()
    seconds: float = 0.0
    kernels: tuple[str, ...] = ()  # those that a TIR step changed
    outputs: tuple[OutputFigures, ...] = ()  # against the step before, where they differ
    error: float | None = None  # the largest relative L2 of an output, against the step before
    total_error: float | None = None  # the same, against the original
    changes: Changes | None = None  # None unless the step changed the module
    kind: StepKind = StepKind.PASS
    skip_code: SkipCode | None = None  # None unless it is skipped
    instruction: str | None = None  # for a schedule primitive: the call, with its file and line
    is_intended: bool = False  # `intended` names it, and it changes the results


@dataclass(frozen=True)
class WrongTensor:
    """The first tensor in the order of execution whose values are wrong."""

    name: str
    expression: str
    figures: OutputFigures
    cause: str | None = None


def kind_of_figures(outputs: Iterable[OutputFigures], tensor: WrongTensor | None) -> FindingKind:
    """Return the kind of a drift about which only its outputs and first wrong tensor are known."""
    kinds = {figures.kind for figures in outputs}
    if FindingKind.WRONG_SHAPE in kinds:
        return FindingKind.WRONG_SHAPE
    is_not_finite = FindingKind.NOT_FINITE in ({tensor.figures.kind} if tensor else kinds)
    return FindingKind.NOT_FINITE if is_not_finite else FindingKind.WRONG_VALUES


@dataclass(frozen=True)
class Finding:
    """A step that is `drift` or `crash`."""

    pass_name: str
    step: int
    status: Status
    reason: str | None = None
    op: str | None = None
    kernel: str | None = None
    kernel_created_by: str | None = None
    tensor: WrongTensor | None = None
    reaches_outputs: bool | None = None
    suspects: tuple[int, ...] = ()  # the skipped steps just before this one, and this one
    record: RecordPlace | None = None  # the tuning record that scheduled the kernel
    instruction: str | None = None  # the first schedule primitive that makes the kernel wrong
    kind: FindingKind = FindingKind.UNKNOWN
    error_text: str | None = None  # for a crash: the exception, signal or error as TVM gave it
    function: str | None = None  # the entry function in which it shows, if it shows in a run
    operator: str | None = None  # `op` with its attributes, if TVM lowers it wrongly
    condition: str | None = None  # what the inputs need for it to show, if a search found it
    call: str | None = None  # the real call that shows it, such as "decode, call 3, after ..."
    traceback: str | None = None  # of the exception that a pass raised, if Python saw it
    rewrite: WrongRewrite | None = None
    store: WrongStore | None = None


@dataclass(frozen=True)
class Report:
    """Everything that one check found. `folder` is None if the run folder could not be written."""

    verdict: Verdict
    steps: tuple[Step, ...] = ()
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None  # why the verdict is inconclusive
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    diffs: Mapping[int, StepDiff] = field(default_factory=dict, repr=False, compare=False)
    tuning: tuple[LogUse, ...] = ()
    warning_codes: tuple[WarningCode, ...] = ()  # one for each of `warnings`
    reason_code: SkipCode | None = None  # for `reason`
    coverage: Coverage | None = None  # None if nothing was checked, or an earlier release saved it
    module_names: tuple[str, ...] = ()  # by `Step.module`; an earlier release saved none

    @property
    def culprit(self) -> Finding | None:
        """The first finding, or None."""
        return self.findings[0] if self.findings else None

    @property
    def exit_code(self) -> int:
        """The exit code for the verdict."""
        return self.verdict.exit_code

    def diff(self, step: int | str | None = None) -> StepDiff:
        """What a step did, given its index or its pass's name. By default, the culprit's.

        Of a pass that ran several times, the first wrong run is taken, else the first that changed
        anything. Raises LookupError, saying which steps have a diff, if this one has none.
        """
        if step is None and self.culprit is None:
            raise LookupError(f"No step is to blame, so choose one. {self._choices()}")
        if (chosen := chosen_step(self, step)) is None:
            what = "step" if isinstance(step, int) else "pass"
            raise LookupError(f"This run has no {what} {step!r}. {self._choices()}")
        if chosen.changes is None or chosen.index not in self.diffs:
            why = "changed nothing" if chosen.status is Status.UNCHANGED else "has no diff"
            raise LookupError(f"{chosen.pass_name} (step {chosen.index}) {why}. {self._choices()}")
        return self.diffs[chosen.index]

    def modules(self, step: int | str | None = None) -> StepModules:
        """The `IRModule`s before and after a step, which is chosen as for `diff`. It needs TVM."""
        from relaywatch.debug import modules_of  # a listed exception to the import layers

        return modules_of(self, required_step(self, step))

    def tensors(
        self, step: int | str | None = None, *, name: str | None = None, output: int | None = None
    ) -> StepTensors:
        """The expected and actual arrays of a step's first wrong tensor, by running it again.

        `name` chooses another tensor, as the IR after the step names it, and `output` an output.
        """
        from relaywatch.debug import tensors_of  # a listed exception too

        return tensors_of(self, required_step(self, step), name, output)

    def reduce(self, *, seconds: float | None = None, step: int | str | None = None) -> Reduction:
        """Shrink a failure, and write `repro.py` and `issue.md` into the run folder.

        `seconds` is the time budget. `step` is a wrong one, by default the culprit.
        """
        from relaywatch.reduce import reduce_report  # a listed exception too

        return reduce_report(self, seconds=seconds, step=step)

    def _choices(self) -> str:
        names = [f"{each.pass_name} ({each.index})" for each in self.steps if each.changes]
        return f"These have diffs: {', '.join(names)}." if names else "No step has a diff."

    def _repr_html_(self) -> str:
        from relaywatch.report.display import report_html  # a listed exception too

        return report_html(self)


def with_warning(report: Report, code: WarningCode, message: str) -> Report:
    """Return the report with one more warning."""
    codes = (*report.warning_codes, code)
    return replace(report, warnings=(*report.warnings, message), warning_codes=codes)


def position_of(report: Report, step: Step) -> int:
    """Return a step's place among the recorded steps of its module. That of `input` is -1."""
    return step.index - min(each.index for each in report.steps if each.module == step.module) - 1


def chosen_step(report: Report, step: int | str | None) -> Step | None:
    """Return the step with this index or name, by default the culprit's, or None.

    Of a pass that ran several times, that is the first wrong run, or the first to change anything.
    """
    wanted = report.culprit.step if step is None and report.culprit else step
    named = [each for each in report.steps if wanted in (each.index, each.pass_name)]
    return min(named, key=lambda s: (not s.status.is_wrong, s.changes is None), default=None)


def required_step(report: Report, step: int | str | None) -> Step:
    """Do as `chosen_step`, but raise LookupError if there is no such step."""
    if (chosen := chosen_step(report, step)) is None:
        problem = "No step is to blame" if step is None else f"This run has no step {step!r}"
        raise LookupError(f"{problem}. Choose one that `relaywatch show --steps` lists.")
    return chosen
