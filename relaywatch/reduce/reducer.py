"""One reduction, from the run folder to the files that it gains."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

from relaywatch import options
from relaywatch.check.steps.symptoms import LIKELY_RACE
from relaywatch.data.recording import INPUT, RecordedStep
from relaywatch.data.snapshot import Snapshot
from relaywatch.errors import RelayWatchError, UsageError
from relaywatch.execute.jobs import GetSignatures, Signatures
from relaywatch.ir.editing.machine import build_facts
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.case import Case, Symptom
from relaywatch.reduce.oracle import Failing, Oracle, OutOfTime
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.first_case import Starts
from relaywatch.reduce.replay.saved_run import SavedRun, open_culprit
from relaywatch.reduce.repro.reproducer import Reproducer, ScriptMaker
from relaywatch.reduce.shrink.graph import GraphShrinker
from relaywatch.reduce.shrink.sizes import SizeShrinker, fix_symbolic_sizes
from relaywatch.reduce.shrink.values import all_tensors, is_made_up, simplify_values
from relaywatch.report.text.issue import Issue, render_issue
from relaywatch.report.text.progress import ProgressBar
from relaywatch.results import FORMAT, FindingKind, Report
from relaywatch.results.reduction import Reduction
from relaywatch.runfolder import folder as names

DEFAULT_SECONDS = 300.0
_REPEATS = 3  # of the first case and of the last, to see whether the failure is flaky
_REPEAT_SECONDS = 5
_FEW_OPERATORS = 12  # shapes and values are tried one by one, which only a small graph repays
_LEAST_STARTS = 4  # tried even with no time left, since without one there is no script
_PHASES = 6


def reduce_report(report: Report, *, seconds: float | None = None) -> Reduction:
    """Shrinking stops after `seconds`, or at Ctrl-C. The best case so far is then written."""
    budget = DEFAULT_SECONDS if seconds is None else options.parse_number("seconds", seconds, 0)
    started, run = monotonic(), open_culprit(report)
    _require_own_files(run.folder.path)
    oracle = Oracle(run.options, run.module.target, started + budget)
    with closing(oracle), ProgressBar() as progress:
        progress.expect(_PHASES)
        reduction = _Reducer(run, oracle, progress).reduce()
    return replace(reduction, seconds=round(monotonic() - started, 1))


def _require_own_files(folder: Path) -> None:
    for name in (*names.REDUCED_FILES, names.REDUCED):
        if (folder / name).exists() and name not in names.reduced_files(folder):
            raise UsageError(f"{folder / name} was not written by RelayWatch. Move it away first.")


class _Reducer:
    def __init__(self, run: SavedRun, oracle: Oracle, progress: ProgressBar) -> None:
        self._run, self._oracle, self._progress = run, oracle, progress
        self._name, self._starts = run.finding.pass_name, Starts(run, oracle)
        self._notes: list[str] = []
        self._needs: list[str] = []
        self._repeats: list[bool] = []
        self._stopped_early = False

    def reduce(self) -> Reduction:
        run, oracle = self._run, self._oracle
        self._phase(f"replaying {self._name}", 0)
        first = self._first(self._starts.replayed) or self._first(self._starts.as_recorded)
        files: dict[str, bytes] = {}
        if self._name != INPUT and (first is None or first.case.after is not None):
            files = self._modules(first)
        reduction = Reduction(self._name, False, None, run.folder.path / names.ISSUE)
        made, shown = Reproducer({}), run.report
        if first is not None:
            oracle.best = first
            elements = sum(tensor.size for tensor in all_tensors(oracle))
            ops = self._ops(first.case.snapshot if not first.case.is_kernel else None)
            if first.case.after is None:
                self._shrink_while_possible()
            self._phase("writing repro.py")
            made = ScriptMaker(oracle, self._starts.target, self._starts.device).make()
            reduction, shown = self._described(reduction, made, elements, ops), oracle.best.report
        elif self._name == INPUT:
            self._notes.append("The run does not hold the reference's results. Watch it again.")
        reduction = replace(reduction, notes=tuple(self._notes), stopped_early=self._stopped_early)
        self._publish(reduction, {**files, **made.files}, made, shown)
        return reduction

    def _phase(self, doing: str, amount: int = 1) -> None:
        self._progress.advance(amount, doing)

    def _first(self, cases: Callable[[], Iterator[Case]]) -> Failing | None:
        """A case with the run's own symptom, or else with its pass and its status."""
        wanted, close = Symptom.of(self._run.report, self._run.finding), None
        tried: list[Case] = []
        for case in cases():
            if len(tried) >= _LEAST_STARTS and monotonic() > self._oracle.deadline:
                return close
            tried.append(case)
            found = self._oracle.failure(case, self._name)
            if found is not None and found.symptom == wanted:
                return found
            if found is not None and found.finding.status is wanted.status:
                close = close or found
            if close is not None and case.passes != close.case.passes:
                break
        again = [case for case in tried[:1] if case.passes and not case.passes[-1].is_whole_build]
        for number, case in enumerate(again * 2 * _REPEATS if close is None else ()):
            if (found := self._oracle.failure(case, self._name)) and found.symptom == wanted:
                self._repeats = [False] * (number + 1) + [True]
                self._oracle.is_flaky = True
                return found
        return close

    def _shrink_while_possible(self) -> None:
        try:
            self._shrink()
        except OutOfTime:
            self._stopped_early = True
        except KeyboardInterrupt:
            self._stopped_early = True
            self._oracle.recover()

    def _shrink(self) -> None:
        oracle = self._oracle
        oracle.is_flaky |= self._run.finding.kind is FindingKind.RACE
        self._repeat(1)
        self._phase("cutting operators")
        if not oracle.best.case.is_kernel:
            self._cut()
        if self._name == INPUT:
            self._notes.append(
                "Only dead code was cut, since the reference fits only the whole model."
            )
            return
        left = self._ops(None if oracle.best.case.is_kernel else oracle.best.case.snapshot)
        with suppress(TaskFailed):
            if len(left or ()) <= _FEW_OPERATORS:
                self._phase("shrinking shapes")
                sizes = SizeShrinker(oracle, self._parameter_names())
                sizes.shrink()
                self._needs = sizes.needs()
                self._phase("simplifying values")
                simplify_values(oracle)
        self._phase("dropping passes")
        self._drop_passes()
        self._repeat(_REPEATS)

    def _cut(self) -> None:
        try:
            if self._is_symbolic():
                fix_symbolic_sizes(self._oracle)
            shrinker = GraphShrinker(self._oracle)
        except TaskFailed as refusal:
            why = refusal.reason
            self._notes.append(f"The graph was not cut, since {why}.")
            return
        shrinker.drop_dead_code() if self._name == INPUT else shrinker.shrink()

    def _drop_passes(self) -> None:
        """Start from the latest module whose text parses back."""
        oracle, best = self._oracle, self._oracle.best
        passes = best.case.passes
        steps = best.recorded.steps[: best.finding.step - 1]
        results = {s.pass_name: s.snapshot for s in steps if isinstance(s, RecordedStep)}
        for count in reversed(range(1, len(passes))):
            snapshot = results.get(passes[count - 1].name)
            with suppress(TaskFailed):
                if snapshot is None or oracle.server.call(tasks.listing, snapshot) is None:
                    continue
                if oracle.accepts(replace(best.case, snapshot=snapshot, passes=passes[count:])):
                    return

    def _repeat(self, count: int) -> None:
        oracle, started = self._oracle, monotonic()
        for _ in range(count):
            oracle.require_time()
            if monotonic() - started > _REPEAT_SECONDS and all(self._repeats):
                break
            found = oracle.failure(oracle.best.case, self._name)
            self._repeats.append(found is not None and found.symptom == oracle.best.symptom)
        oracle.is_flaky |= not all(self._repeats)

    def _description(self) -> Signatures | None:
        found = self._oracle.pool.ask(GetSignatures(self._oracle.best.case.snapshot))
        return found if isinstance(found, Signatures) else None

    def _parameter_names(self) -> list[str]:
        found, entry = self._description(), self._oracle.best.case.entry
        return [p.name for p in found.signatures[entry].parameters] if found else []

    def _is_symbolic(self) -> bool:
        found, entry = self._description(), self._oracle.best.case.entry
        kinds = [p.type for p in found.signatures[entry].parameters] if found else []
        return any(not isinstance(dim, int) for kind in kinds for dim in kind.dims or ())

    def _ops(self, snapshot: Snapshot | None) -> tuple[str, ...] | None:
        with suppress(TaskFailed):
            if snapshot is not None:
                sketch = self._oracle.server.call(
                    tasks.sketch, snapshot, self._oracle.best.case.entry
                )
                return tuple(str(sketch.items[index].op) for index in sketch.operators)
        return None

    def _described(
        self, reduction: Reduction, made: Reproducer, elements: int, ops: tuple[str, ...] | None
    ) -> Reduction:
        oracle, case = self._oracle, self._oracle.best.case
        left, tensors = self._ops(None if case.is_kernel else case.snapshot), all_tensors(oracle)
        sources = [text for p in case.passes for text in (p.maker.expression, *p.maker.setup)]
        has_arrays = any("np.array(" in text for text in sources)
        flaky = None
        if oracle.is_flaky:
            failed, runs = sum(self._repeats), len(self._repeats)
            flaky = (
                f"it failed in {failed} of {runs} replays" if failed < runs else LIKELY_RACE.reason
            )
        if made.doubt is not None:
            self._notes.append(f"{names.SCRIPT} does not reproduce the failure: {made.doubt}.")
        if case.after is not None:
            self._notes.append(
                f"{names.SCRIPT} runs the module that the pass left, so a fix will not change it."
            )
        if any(step.maker.path for step in case.passes):
            self._notes.append(
                f"{names.SCRIPT} imports your own pass, which must be on PYTHONPATH."
            )
        if names.SCRIPT_DATA in made.files:
            self._notes.append(f"{names.SCRIPT} needs {names.SCRIPT_DATA} beside it.")
        return replace(
            reduction,
            reproduces=made.doubt is None,
            script=self._run.folder.path / names.SCRIPT if made.files else None,
            passes=tuple(step.maker.expression for step in case.passes),
            operators=None if ops is None or left is None else (len(ops), len(left)),
            ops=left or (),
            kernel=case.entry if case.is_kernel else None,
            elements=(elements, sum(tensor.size for tensor in tensors)),
            shapes=tuple(shape for shape in case.shapes if shape is not None),
            needs=tuple(self._needs),
            flaky=flaky,
            has_real_values=has_arrays or not all(map(is_made_up, tensors)),
        )

    def _modules(self, first: Failing | None) -> dict[str, bytes]:
        pair = self._starts.modules() if first is None else (first.case.snapshot, first.case.after)
        files = {}
        for side, snapshot in zip(("before", "after"), pair, strict=True):
            for kind, task in (("json", tasks.json_of), ("txt", tasks.text_of)) if snapshot else ():
                with suppress(TaskFailed):
                    text = self._oracle.server.call(task, snapshot)  # type: ignore[arg-type]
                    files[f"repro-{side}.{kind}"] = text.encode(errors="backslashreplace")
        self._notes.append(
            f"{self._name} could not be made again, or does not fail when it is, so nothing was "
            f"shrunk. The modules round it are in {', '.join(files) or 'the run folder'}. "
            "A pass's arguments are captured only once a RelayWatch exists, and only if they are "
            "plain data or functions."
        )
        return files

    def _publish(
        self, reduction: Reduction, files: dict[str, bytes], made: Reproducer, shown: Report
    ) -> None:
        folder = self._run.folder
        with suppress(LookupError, RelayWatchError), tempfile.TemporaryDirectory() as scratch:
            shown.diff().save(picture := Path(scratch) / names.ISSUE_PICTURE)
            files[names.ISSUE_PICTURE] = picture.read_bytes()
        environment = {**self._run.report.environment, **build_facts(self._run.module.target)}
        issue = Issue(
            shown,
            environment,
            script=files.get(names.SCRIPT, b"").decode() if reduction.reproduces else "",
            output=made.output,
            attachments=[name for name in files if name not in (names.SCRIPT, names.ISSUE_PICTURE)],
            picture=names.ISSUE_PICTURE if names.ISSUE_PICTURE in files else None,
            remarks=[
                *reduction.needs,
                *([f"is flaky: {reduction.flaky}"] if reduction.flaky else []),
            ],
            notes=reduction.notes,
            has_real_values=reduction.has_real_values
            or any(n in files for n in names.MODULE_FILES),
            has_control=made.has_control,
        )
        files[names.ISSUE] = render_issue(issue).encode(errors="backslashreplace")
        with folder.writing():
            names.clear_reduction(folder.path)
        folder.write(names.REDUCED, json.dumps({"format": FORMAT, "files": list(files)}).encode())
        for name, content in files.items():
            folder.write(name, content)
        if folder.error is not None:
            raise UsageError(
                f"Cannot write into {folder.path}: {folder.error}. Copy the run folder elsewhere."
            )
