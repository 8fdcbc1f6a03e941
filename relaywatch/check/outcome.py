"""What was found about one step, before it has its place in a report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from relaywatch.check.comparison import Ruled
from relaywatch.data.graph import Event
from relaywatch.execute.jobs import Failure, Trouble
from relaywatch.results import OutputFigures, Status, WrongTensor

# A snapshot that is only this much slower than the last has not been shown to hang.
_HANG_FACTOR = 10


@dataclass(frozen=True)
class Exhibits:
    """The values behind an outcome. `traces` runs both sides, so it needs the check's workers."""

    ruled: Sequence[Ruled]
    traces: Callable[[], tuple[Sequence[Event], Sequence[Event]]] | None = None


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    outputs: tuple[OutputFigures, ...] = ()
    error: float | None = None
    total_error: float | None = None
    op: str | None = None
    kernel: str | None = None
    kernel_created_by: str | None = None
    tensor: WrongTensor | None = None
    reaches_outputs: bool | None = None
    exhibits: Exhibits | None = None
    is_excused: bool = False  # skipped, in a way that does not put the verdict in doubt


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=lambda outcome: (outcome.status.concern, not outcome.is_excused))


def skipped(reason: str, *, is_excused: bool = False) -> Outcome:
    return Outcome(Status.SKIPPED, reason, is_excused=is_excused)


def outcome_of(failure: Failure, usual_seconds: float, seconds_allowed: float) -> Outcome:
    """Only what a snapshot does when it runs is its own fault. A failed build may be ours."""
    subject = "it" if failure.kernel is None else f"kernel {failure.kernel}"
    trouble, kernel = failure.trouble, failure.kernel
    if trouble is Trouble.OUT_OF_BOUNDS:
        return Outcome(Status.DRIFT, f"{subject} {failure.reason}", kernel=kernel)
    if trouble is Trouble.ILL_FORMED:
        return Outcome(Status.CRASH, f"the module is ill-formed: {failure.reason}", kernel=kernel)
    if trouble in (Trouble.DIED, Trouble.DEVICE_FAULT):
        return Outcome(Status.CRASH, f"when run, {subject} {failure.reason}", kernel=kernel)
    if trouble is Trouble.TIMED_OUT:
        if usual_seconds * _HANG_FACTOR < seconds_allowed:
            return Outcome(Status.CRASH, f"{subject} hangs: it {failure.reason}", kernel=kernel)
        return skipped(f"it {failure.reason}; raise `timeout`")
    if trouble is Trouble.NOT_BUILT:
        return skipped(f"it could not be built: {failure.reason}")
    return skipped(failure.reason, is_excused=trouble is Trouble.CANNOT_RUN_HERE)
