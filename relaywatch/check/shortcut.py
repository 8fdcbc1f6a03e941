"""`mode="bisect"` on a slow program that is right: only the last snapshot is run."""

from __future__ import annotations

from collections.abc import Sequence

from relaywatch.check.comparison import History, compare, largest_error
from relaywatch.check.outcome import Outcome, skipped
from relaywatch.check.programs import Programs, Stage
from relaywatch.check.symptoms import figures_of
from relaywatch.check.walk import NOT_NEEDED
from relaywatch.results import Status


def last_alone(programs: Programs, stages: Sequence[Stage]) -> dict[int, Outcome] | None:
    """None if a search is needed after all."""
    if len(stages) < 2 or programs.device or not programs.is_slow:
        return None
    last = stages[-1]
    programs.run_ahead([last.position])
    version = programs.version(last.position)
    if any(stage.flaw for stage in stages) or version.failure is not None:
        return None
    comparison = compare(History([programs.original]), version, programs.context.options.budget)
    if comparison.status not in (Status.EXACT, Status.ROUNDING):
        return None
    error = largest_error(programs.original, version)
    found = {stage.position: skipped(NOT_NEEDED, is_excused=True) for stage in stages[1:]}
    found[last.position] = Outcome(comparison.status, None, figures_of(comparison), error, error)
    return found
