"""Fuzzes passes that are objects in this process, for the pytest fixture."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from relaywatch import options
from relaywatch.errors import DriftError, UsageError
from relaywatch.fuzzing.output.summary import summary
from relaywatch.fuzzing.request import FuzzRequest, Subject
from relaywatch.fuzzing.run import forked
from relaywatch.fuzzing.run.checker import Checker
from relaywatch.fuzzing.run.lifecycle import fuzz
from relaywatch.fuzzing.run.mentions import mentioned_operators
from relaywatch.fuzzing.run.scheduler import Results, Task
from relaywatch.fuzzing.run.tasks import Reduce, check_batch, reduce_bug
from relaywatch.ir import building
from relaywatch.models.frameworks import failing_as
from relaywatch.models.named_passes import as_pass
from relaywatch.results import Verdict
from relaywatch.runfolder.reader import open_run
from relaywatch.sweep.plan.check_arguments import CommonArguments
from relaywatch.sweep.plan.files import python_files
from relaywatch.sweep.request import Resources

_JUDGING = ("rtol", "atol", "intended", "effort", "timeout")
_REMEDY = "Give passes, as in relaywatch.fuzz(MyPass(), count=50)."


def fuzz_in_test(
    passes: Sequence[Any],
    count: int,
    seed: int,
    arguments: Mapping[str, Any],
    out: Path,
    test_file: Path,
) -> int:
    """Do the work of `WatchedTest.fuzz`. Nothing depends on the clock, so a seed's run repeats."""
    count, seed = options.parse_count("count", count, 1), options.parse_count("seed", seed, 0)
    makers = [partial(as_pass, each, getattr(each, "__name__", "pass")) for each in passes]
    with failing_as("relaywatch.fuzz cannot make a pass of its argument", _REMEDY):
        made = [make() for make in makers]
    if not made or not all(map(building.is_pass, made)):
        raise UsageError(f"relaywatch.fuzz was not given only passes. {_REMEDY}")
    subject = Subject(
        tuple(str(each.info.name) for each in made),
        {name: arguments[name] for name in _JUDGING if name in arguments},
        mentioned_operators(_source_files(passes, test_file), forked.generator()),
    )
    forked.OWN_PASSES[:] = map(forked.OwnPass, makers)
    try:
        checker = Checker(subject, in_this_process=True)
    finally:
        forked.OWN_PASSES.clear()

    def run(tasks: Iterator[Task]) -> Results:
        for task in tasks:
            if isinstance(task, Reduce):
                yield task, reduce_bug(task)
            else:
                yield task, list(check_batch(checker, task))

    request = FuzzRequest(
        subject, CommonArguments(), seed, None, count, out, Resources(), None, True
    )
    with closing(checker):
        done = fuzz(request, run)
    if done.was_interrupted:
        raise KeyboardInterrupt
    totals = done.totals
    if totals.bugs:
        raise DriftError(summary(totals, out).plain, open_run(out / totals.bugs[0].run_folder))
    if totals.verdict is Verdict.INCONCLUSIVE:
        raise UsageError(summary(totals, out).plain)
    done.folder.discard()
    return totals.checked


def _source_files(passes: Sequence[Any], test_file: Path) -> list[Path]:
    """The files that may define the passes. One that a decorator made does not tell its own."""
    files = python_files(test_file)
    for each in passes:
        with suppress(TypeError, OSError):
            files.append(Path(inspect.getfile(each if inspect.isroutine(each) else type(each))))
    return [file for file in dict.fromkeys(files) if file.is_file()]
