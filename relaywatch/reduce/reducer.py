"""Runs one reduction: finds a failing case, shrinks it, and writes the files."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from time import monotonic

from relaywatch import options
from relaywatch.data.calls import RecordedCall
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.text import RACE_REASON
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.first_case import FirstCases
from relaywatch.reduce.replay.first_failure import first_failure
from relaywatch.reduce.replay.saved_run import SavedRun, open_finding
from relaywatch.reduce.repro.publish import publish, require_own_files
from relaywatch.reduce.repro.reproducer import ScriptMaker
from relaywatch.reduce.repro.running import Reproducer
from relaywatch.reduce.runner import CaseRunner
from relaywatch.reduce.shrink.shrinker import Shrinking, shrink
from relaywatch.reduce.shrink.values import is_made_up
from relaywatch.reduce.wrong_import import reduce_import
from relaywatch.report.text.progress import ProgressBar
from relaywatch.results import FindingKind, Report, StepKind
from relaywatch.results.reduction import Reduction
from relaywatch.runfolder import folder as names

DEFAULT_SECONDS = 300.0
_PHASES = 6


def reduce_report(
    report: Report, *, seconds: float | None = None, step: int | str | None = None
) -> Reduction:
    """Shrink a report's failure, and write a script and a bug report into its run folder.

    Shrinking stops after `seconds`, or at Ctrl-C. The smallest case so far is then written.
    """
    budget = DEFAULT_SECONDS if seconds is None else options.parse_number("seconds", seconds, 0)
    started, run = monotonic(), open_finding(report, step)
    require_own_files(run.folder.path)
    build_failed = run.finding.kind is FindingKind.BUILD_FAILED
    runner = CaseRunner(run.options, run.module.target, generates_code=build_failed)
    with closing(runner), ProgressBar() as progress:
        progress.expect(_PHASES)
        reduction = _reduce(run, runner, started + budget, progress)
    return replace(reduction, seconds=round(monotonic() - started, 1))


def _reduce(run: SavedRun, runner: CaseRunner, deadline: float, progress: ProgressBar) -> Reduction:
    name, cases = run.finding.pass_name, FirstCases(run, runner)
    if run.wrong_import is not None:
        progress.advance(0, f"importing {run.wrong_import.call.op} by itself")
        if alone := reduce_import(run, run.wrong_import):
            reduction, made = alone
            publish(run, reduction, made.files, made, run.report)
            return reduction
    progress.advance(0, f"replaying {name}")
    oracle = first_failure(run, runner, cases.replayed(), deadline)
    oracle = oracle or first_failure(run, runner, cases.as_recorded(), deadline)
    first = None if oracle is None else oracle.best.case
    files: dict[str, bytes] = {}
    notes = []
    if run.step_kind is StepKind.INPUT:
        if first is None:
            notes.append("The run does not hold the reference's results. Watch it again.")
    elif first is None or first.after is not None:
        pair = cases.modules() if first is None else (first.snapshot, first.after)
        files = _module_files(runner, *pair)
        notes.append(_not_replayed_note(run, ", ".join(files) or "the run folder"))
    reduction = Reduction(name, False, None, run.folder.path / names.ISSUE, notes=tuple(notes))
    made, shown = Reproducer({}), run.report
    if oracle is not None:
        reduction, made = _shrink_to_script(run, oracle, cases, reduction, progress)
        shown = oracle.best.report
    publish(run, reduction, {**files, **made.files}, made, shown)
    return reduction


def _not_replayed_note(run: SavedRun, place: str) -> str:
    name = run.finding.pass_name
    if run.step_kind is StepKind.COMPARE or run.step.instruction is not None:
        return f"{name} cannot be applied again, so nothing was shrunk. Its modules are in {place}."
    if run.step_kind is not StepKind.PASS:
        return f"{name} does not fail in a replay, so nothing was shrunk. Its module is in {place}."
    return (
        f"{name} could not be made again, or does not fail when it is, so nothing was shrunk. "
        f"The modules round it are in {place}. A pass's arguments are captured only once a "
        "RelayWatch exists, and only if they are plain data or functions."
    )


def _shrink_to_script(
    run: SavedRun, oracle: Oracle, cases: FirstCases, reduction: Reduction, progress: ProgressBar
) -> tuple[Reduction, Reproducer]:
    """Shrink the oracle's case and make its script. Return `reduction` with the facts filled in."""
    runner, first, on_phase = oracle.runner, oracle.best.case, partial(progress.advance, 1)
    elements, ops = sum(tensor.size for tensor in runner.tensors(first)), runner.operators(first)
    shrinking = shrink(run, oracle, on_phase) if first.after is None else Shrinking()
    on_phase("writing repro.py")
    made = ScriptMaker(oracle, cases.target, cases.device).make()
    case = oracle.best.case
    left, tensors = runner.operators(case), runner.tensors(case)
    sources = [text for p in case.passes for text in (p.maker.expression, *p.maker.setup)]
    has_arrays = any("np.array(" in text for text in sources)
    standalone = names.STANDALONE_SCRIPT
    described = replace(
        reduction,
        reproduces=made.problem is None,
        script=run.folder.path / names.SCRIPT if made.files else None,
        passes=tuple(step.maker.expression for step in case.passes),
        operators=None if ops is None or left is None else (len(ops), len(left)),
        ops=left or (),
        kernel=case.entry if case.is_kernel else None,
        elements=(elements, sum(tensor.size for tensor in tensors)),
        shapes=tuple(shape for shape in case.shapes if shape is not None),
        needs=tuple(shrinking.needs),
        flaky=_flakiness(oracle),
        has_real_values=has_arrays or not all(map(is_made_up, tensors)),
        notes=(*reduction.notes, *shrinking.notes, *_script_notes(case, made)),
        stopped_early=shrinking.stopped_early,
        calls=(len(_called(run.calls)), len(_called(case.calls)) or 1) if run.has_state else None,
        called=_called(case.calls),
        standalone_script=run.folder.path / standalone if standalone in made.files else None,
    )
    return described, made


def _called(calls: Sequence[RecordedCall]) -> tuple[str, ...]:
    return tuple(call.function for call in calls if not call.is_runtime)


def _flakiness(oracle: Oracle) -> str | None:
    if not oracle.is_flaky:
        return None
    failed, runs = sum(oracle.replays), len(oracle.replays)
    return f"it failed in {failed} of {runs} replays" if failed < runs else RACE_REASON


def _script_notes(case: Case, made: Reproducer) -> list[str]:
    notes = []
    if made.problem is not None:
        notes.append(f"does not reproduce the failure: {made.problem}")
    if case.after is not None:
        notes.append("runs the module that the pass left, so a fix will not change it")
    if any(step.maker.path for step in case.passes):
        notes.append("imports your own pass, which could not be copied, so attach that too")
    if names.SCRIPT_DATA in made.files:
        notes.append(f"needs {names.SCRIPT_DATA} beside it")
    return [f"{names.SCRIPT} {note}." for note in notes]


def _module_files(runner: CaseRunner, before: Snapshot, after: Snapshot | None) -> dict[str, bytes]:
    """Return the modules before and after the culprit, as JSON and as text, by file name."""
    files = {}
    for side, snapshot in (("before", before), ("after", after)):
        for suffix, task in (("json", tasks.json_of), ("txt", tasks.text_of)):
            with suppress(TaskFailed):
                if snapshot is not None:
                    text = runner.server.call(task, snapshot)
                    files[f"repro-{side}.{suffix}"] = text.encode(errors="backslashreplace")
    return files
