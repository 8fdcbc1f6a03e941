"""Checks the program of one seed as any compile is checked, and names the cause of its failure."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from relaywatch import options
from relaywatch.errors import RelayWatchError, brief
from relaywatch.execute.pool import Pool
from relaywatch.fuzzing.generate.seeds import Form, ProgramSeed
from relaywatch.fuzzing.request import Subject
from relaywatch.fuzzing.results.programs import Cause, Ending, ProgramResult
from relaywatch.fuzzing.run import forked
from relaywatch.ir.compat.errors import failed_check
from relaywatch.process.child import TaskEnd, TaskFailed
from relaywatch.process.forkserver import ForkServer, ServerDied
from relaywatch.reduce.case import error_words
from relaywatch.report.text import wording
from relaywatch.results import Finding, FindingKind, Report, SkipCode, Status, StepKind, Verdict
from relaywatch.runfolder.folder import RunFolder, holds_a_run
from relaywatch.runfolder.journal import read_journal
from relaywatch.watch.publish import check_recording

_T = TypeVar("_T")
_COMPILE_SECONDS = 20
_RUN_SECONDS = 20
_RUNS_IN_A_CHECK = 6  # enough of those limits to confirm a hang
# One wrong rewrite gives each of these, as the values and shapes happen to fall.
_WRONG_RESULT = (
    *(FindingKind.WRONG_VALUES, FindingKind.NOT_FINITE, FindingKind.WRONG_SHAPE),
    *(FindingKind.UNINITIALISED, FindingKind.LEAKED_STATE),
)


class Checker:
    """Owns a warm process that has the passes. With `in_this_process`, that is a fork of this."""

    def __init__(self, subject: Subject, *, in_this_process: bool = False) -> None:
        warm_up = partial(forked.warm_up, () if in_this_process else subject.passes)
        self._server = ForkServer(warm_up, forks_this_process=in_this_process)
        given = {name: value for name, value in subject.arguments.items() if value is not None}
        defaults = {"jobs": 1, "cache": False, "no_reference": True, "timeout": _RUN_SECONDS}
        self._options = options.parse(**{**defaults, **given})
        Pool(1).close()  # so that the workers import TVM meanwhile

    @property
    def most_seconds(self) -> float:
        """The longest that a search should wait for the check of one program."""
        return _RUNS_IN_A_CHECK * max(_RUN_SECONDS, self._options.timeout or 0)

    def close(self) -> None:
        """End its process."""
        self._server.close()

    def _call(self, task: Callable[[], _T]) -> _T:
        try:
            return self._server.call(task, _COMPILE_SECONDS)
        except ServerDied as error:
            raise RelayWatchError(
                f"The process that applies the passes has ended: {error}"
            ) from error

    @cached_property
    def takes_only_kernels(self) -> bool:
        """Whether the user's passes are known to change no graph."""
        with suppress(TaskFailed):
            return self._call(forked.take_only_kernels)
        return False

    def text_of(self, seed: ProgramSeed) -> str:
        """Return the seed's program as TVMScript, or nothing if it has none."""
        with suppress(TaskFailed):
            return self._call(partial(forked.text_of, seed))
        return ""

    def screen(self, seeds: Sequence[ProgramSeed]) -> list[ProgramResult]:
        """Return how the user's passes change each program, up to any that kills its process."""
        try:
            return self._call(partial(forked.screen, seeds))
        except TaskFailed as failure:
            done = list(failure.notes)
            changes, fatal = (failure.end.name,), seeds[len(done) :][:1]
            return [*done, *(ProgramResult(s, Ending.PASSED_OVER, changes=changes) for s in fatal)]

    def check(
        self, seed: ProgramSeed, folder: Path, seconds: float | None = None
    ) -> tuple[ProgramResult, Report | None]:
        """Compile a program, and check it for at most `seconds`. Its run is saved in `folder`."""
        chosen = replace(self._options, out=folder, seed=zlib.crc32(str(seed).encode()))
        death = None
        try:
            recorded = self._call(partial(forked.record, seed, chosen))
        except TaskFailed as failure:
            if failure.notes and (primitive := failure.notes[-1].open_primitive):
                why = f"Schedule.{primitive} was called, and {failure}"
                return _unchecked(seed, SkipCode.NOT_RECORDED, why), None
            if failure.end is not TaskEnd.DIED or not failure.notes or not holds_a_run(folder):
                return _unfinished(seed, failure, folder), None
            recorded, death = failure.notes[0], f"the process died of {failure.status}"
        if recorded is None:
            return ProgramResult(seed, Ending.PASSED_OVER), None
        recording = read_journal(RunFolder(folder)).recording
        recording.stray_error = recording.stray_error or death
        with closing(Pool(1)) as pool, _cancelling(pool, seconds) as is_late:
            try:
                report = check_recording(recording, chosen, pool, RunFolder(folder))
            except Exception as error:
                pool.cancel()
                if not is_late.is_set():
                    why = f"RelayWatch itself failed, which is a bug in it: {brief(error)}"
                    return _unchecked(seed, SkipCode.INTERNAL_ERROR, why), None
        if is_late.is_set():  # any report may blame a step for the workers that were killed
            why = f"its check was stopped after {seconds:.0f} s; --replay has no such limit"
            return _unchecked(seed, SkipCode.TIMED_OUT, why), None
        return _result(seed, recorded, report), report


@contextmanager
def _cancelling(pool: Pool, seconds: float | None) -> Iterator[threading.Event]:
    """Cancel the pool's work after `seconds`. The event that it yields is then set."""
    is_late = threading.Event()

    def cancel() -> None:
        is_late.set()
        pool.cancel()

    timer = threading.Timer(threading.TIMEOUT_MAX if seconds is None else seconds, cancel)
    timer.daemon = True
    timer.start()
    try:
        yield is_late
    finally:
        timer.cancel()
        timer.join()


def _unchecked(seed: ProgramSeed, code: SkipCode, why: str, pass_name: str = "") -> ProgramResult:
    cause = Cause(pass_name, kind=code.value, error=error_words(why))
    return ProgramResult(seed, Ending.UNCHECKED, cause=cause, message=why)


def _unfinished(seed: ProgramSeed, failure: TaskFailed, folder: Path) -> ProgramResult:
    if not holds_a_run(folder):
        if failure.end is TaskEnd.DIED:  # in type inference, so there is no program
            return ProgramResult(seed, Ending.PASSED_OVER)
        return _unchecked(seed, SkipCode.NOT_RECORDED, f"while the program is made, {failure}")
    modules = read_journal(RunFolder(folder)).recording.modules
    name = next((step.pass_name for module in modules for step in module.steps[-1:]), "")
    code = SkipCode.TIMED_OUT if failure.end is TaskEnd.TIMED_OUT else SkipCode.NOT_RECORDED
    return _unchecked(seed, code, f"the compile stopped at {name}: {failure}", name)


def _result(seed: ProgramSeed, recorded: forked.Recorded, report: Report) -> ProgramResult:
    passes: dict[str, bool] = {}
    for step in report.steps:
        if step.kind in (StepKind.PASS, StepKind.SCHEDULE) and step.pass_name != "sequential":
            has_changed = step.status is not Status.UNCHANGED
            passes[step.pass_name] = passes.get(step.pass_name, False) or has_changed
    # Nearly every kernel is changed by its primitives, so there is nothing to learn from that.
    changes = tuple(name for name in passes if passes[name] and seed.form is not Form.KERNEL)
    result = ProgramResult(
        seed, Ending.CLEAN, recorded.operators, passes, changes, digest=recorded.digest
    )
    if (finding := report.culprit) is not None:
        is_refused = recorded.is_refused and finding.status is Status.CRASH
        is_refused &= finding.kind in (FindingKind.RAISED, FindingKind.BUILD_FAILED)
        ending = Ending.REFUSED if is_refused else Ending.WRONG
        cause = _cause(report, finding, recorded)
        return replace(result, ending=ending, cause=cause, message=_message(report, finding))
    if report.verdict is Verdict.INCONCLUSIVE:
        why = _unchecked(seed, report.reason_code or SkipCode.UNKNOWN, report.reason or "")
        is_refused = recorded.is_refused and report.reason_code is SkipCode.COMPILE_FAILED
        ending = Ending.REFUSED if is_refused else Ending.UNCHECKED
        return replace(result, ending=ending, cause=why.cause, message=why.message)
    return result


def _cause(report: Report, finding: Finding, recorded: forked.Recorded) -> Cause:
    """`FoldConstant` applies the rules of `LegalizeOps` too, and a wrong rule is one bug."""
    name, text = finding.pass_name, finding.error_text or ""
    if finding.kind is FindingKind.ILL_FORMED and finding.suspects:
        name = report.steps[finding.suspects[0]].pass_name  # each later step only keeps it so
    in_lowering = finding.kind is FindingKind.RAISED and recorded.raised_in_lowering
    if name == "FoldConstant" and (in_lowering or finding.operator is not None):
        name = "LegalizeOps"
    if finding.status is Status.CRASH:
        error = failed_check(text) or error_words(text, finding.kind)
        return Cause(name, None, finding.kind.value, error)
    kind = "wrong result" if finding.kind in _WRONG_RESULT else finding.kind.value
    # A pass on kernels knows no operators, so the one that a wrong kernel came from is chance.
    op = finding.op if finding.kernel is None or finding.operator is not None else None
    return Cause(name, op and op.removeprefix("relax."), kind)


def _message(report: Report, finding: Finding) -> str:
    """A rewrite that only removes calls leaves no wrong tensor, so an output stands for it."""
    outputs = report.steps[finding.step].outputs
    wrong = [(output.name, output) for output in outputs if output.status.is_wrong]
    if finding.tensor is not None:
        wrong = [(finding.operator or finding.tensor.expression, finding.tensor.figures)]
    if finding.status is Status.CRASH or not wrong:
        return finding.error_text or finding.reason or str(finding.kind)
    name, figures = wrong[0]
    amount = wording.describe_figures(figures).partition("\n")[0]
    return ", ".join(filter(None, (f"{name}: {amount}", finding.condition)))
