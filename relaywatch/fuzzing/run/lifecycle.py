"""Takes fuzzing from start to end: opens or resumes the folder, runs tasks, and saves results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from time import monotonic

from relaywatch.cluster import run_tasks
from relaywatch.errors import UsageError
from relaywatch.fuzzing.output import exports
from relaywatch.fuzzing.output.summary import FuzzProgress
from relaywatch.fuzzing.request import FuzzRequest
from relaywatch.fuzzing.results.folder import RESULTS, FuzzFolder, State, open_totals, opened
from relaywatch.fuzzing.results.programs import ProgramResult
from relaywatch.fuzzing.results.totals import Bug, Totals
from relaywatch.fuzzing.run.forked import generator
from relaywatch.fuzzing.run.scheduler import FuzzRunner, Results, Task
from relaywatch.fuzzing.run.tasks import Reduce, Reduced, perform
from relaywatch.ir.compat import versions
from relaywatch.sweep.results.folder import require_apart
from relaywatch.sweep.run.lifecycle import until_interrupted
from relaywatch.sweep.run.scheduler import fingerprint_of

_SECONDS_BETWEEN_SAVES = 5


@dataclass(frozen=True)
class Fuzzed:
    """The results, and the folder that has them."""

    totals: Totals
    folder: FuzzFolder
    was_interrupted: bool


def fuzz(request: FuzzRequest, run: Callable[[Iterator[Task]], Results] | None = None) -> Fuzzed:
    """Fuzz until a limit or Ctrl-C. `run` does the tasks, by default on processes of their own."""
    baseline = None
    if request.baseline is not None:
        require_apart(request.baseline, request.out, RESULTS)
        baseline = open_totals(request.baseline)
    try:
        with opened(request.out) as folder:
            return _fuzz_into(folder, request, baseline, run or partial(_on_processes, request))
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or 'the disk'}: {error.strerror}. What was found is kept, "
            "so mend that and run the same command again."
        ) from error


def _fuzz_into(
    folder: FuzzFolder,
    request: FuzzRequest,
    baseline: Totals | None,
    run: Callable[[Iterator[Task]], Results],
) -> Fuzzed:
    totals, state, stale = _resumed(folder, request)
    earlier = [*stale, *(b for b in (baseline.bugs if baseline else ()) if not totals.bug(b.cause))]
    runner, is_done = FuzzRunner(request, folder, totals, state, baseline, earlier), False

    def save() -> float:
        now = runner.totals
        folder.save(exports.as_json(now), exports.as_page(now), runner.state)
        return monotonic()

    saved_at = save()
    try:
        with (
            FuzzProgress(request, folder.path, totals, len(stale)) as progress,
            until_interrupted(),
            closing(runner.work(run)) as steps,
        ):
            for bugs in steps:
                progress.show(runner.totals, bugs, runner.share_done)
                if bugs or monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    saved_at = save()
            is_done = True
    finally:
        save()
    return Fuzzed(runner.totals, folder, not is_done)


def _resumed(folder: FuzzFolder, request: FuzzRequest) -> tuple[Totals, State, tuple[Bug, ...]]:
    """Return what to go on from, and the bugs that were found in other code and may be fixed."""
    totals = Totals(operators=dict.fromkeys(generator().operators(), 0), environment=versions())
    state = State(request.common.identity, fingerprint_of(request.common))
    if (saved := folder.saved()) is None:
        return totals, state, ()
    old_totals, old_state = saved
    if old_state == State(state.identity, state.fingerprint, old_state.batches, old_state.learnt):
        if not request.is_fresh:
            return old_totals, old_state, ()
    elif old_state.identity != state.identity and not request.is_fresh:
        raise UsageError(
            f"{folder.path} has the results of other options "
            f"({' '.join(old_state.identity) or 'none'}). Give those to go on, another --out, "
            "or --fresh to replace them."
        )
    folder.discard_runs(old_totals.bugs)
    return totals, state, () if request.is_fresh else old_totals.bugs


def _on_processes(request: FuzzRequest, tasks: Iterator[Task]) -> Results:
    def if_lost(task: Task, _why: str) -> list[ProgramResult] | Reduced:
        return Reduced({}) if isinstance(task, Reduce) else []

    resources = request.resources
    return run_tasks(
        perform, tasks, scheduler=resources.scheduler, jobs=resources.jobs, if_lost=if_lost
    )
