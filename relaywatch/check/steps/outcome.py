"""What was found about one step, and which failures to run a snapshot blame that step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from relaywatch.check.context import Context
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.steps.comparison import History, TensorComparison, compare
from relaywatch.data.calls import RecordedCall
from relaywatch.data.graph import Event
from relaywatch.data.recording import Skip
from relaywatch.data.tensors import Array
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.results import (
    FindingKind,
    OutputFigures,
    SkipCode,
    Status,
    WrongRewrite,
    WrongStore,
    WrongTensor,
)

# A snapshot that is only this much slower than the last has not been shown to hang.
_HANG_FACTOR = 10
_USUAL_BUILD_SECONDS = 0.4  # nearly every kernel is built sooner
_CRASHES_WHEN_RUN = {
    FailureKind.RAISED: FindingKind.RAISED_WHEN_RUN,
    FailureKind.DIED: FindingKind.DIED_WHEN_RUN,
    FailureKind.DEVICE_FAULT: FindingKind.DEVICE_FAULT,
}
_DRIFTS = {
    FailureKind.OUT_OF_BOUNDS: FindingKind.OUT_OF_BOUNDS,
    FailureKind.RACE: FindingKind.RACE,
    FailureKind.NEVER_WRITTEN: FindingKind.UNINITIALISED,
}
_SKIPS = {
    FailureKind.UNSUPPORTED: SkipCode.UNSUPPORTED,
    FailureKind.OTHER_STAND_INS: SkipCode.UNSUPPORTED,
    FailureKind.NEEDS_GPU: SkipCode.NEEDS_GPU,
    FailureKind.CANNOT_RUN_HERE: SkipCode.CANNOT_RUN_HERE,
    FailureKind.DEVICE_TROUBLE: SkipCode.NO_DEVICE,
    FailureKind.DEVICE_LOST: SkipCode.NO_DEVICE,
    FailureKind.DISCONNECTED: SkipCode.DISCONNECTED,
    FailureKind.OUT_OF_MEMORY: SkipCode.TOO_LARGE,
}
_BASELINE_SKIPS = {
    FailureKind.NEEDS_GPU: SkipCode.NEEDS_GPU,
    FailureKind.OUT_OF_MEMORY: SkipCode.TOO_LARGE,
    FailureKind.DEVICE_TROUBLE: SkipCode.NO_DEVICE,
    FailureKind.DEVICE_LOST: SkipCode.NO_DEVICE,
    FailureKind.RACE: SkipCode.UNDEFINED_ORIGINAL,
    FailureKind.NEVER_WRITTEN: SkipCode.UNDEFINED_ORIGINAL,
    FailureKind.OWN_ERROR: SkipCode.INTERNAL_ERROR,
    FailureKind.TIMED_OUT: SkipCode.TIMED_OUT,
    FailureKind.BUILD_TIMED_OUT: SkipCode.TIMED_OUT,
}
_MAY_BE_OUR_LOWERING = (
    FindingKind.RAISED_WHEN_RUN,
    FindingKind.DIED_WHEN_RUN,
    FindingKind.ILL_FORMED,
    FindingKind.BUILD_HUNG,
)


@dataclass(frozen=True)
class ComparedValues:
    """The tensors behind an outcome. `traces` runs both sides, so it needs the check's workers."""

    compared: Sequence[TensorComparison]
    traces: Callable[[], tuple[Sequence[Event], Sequence[Event]]] | None = None


@dataclass(frozen=True)
class Outcome:
    """The status of one step, with the facts that its `Step` and its `Finding` will show."""

    status: Status
    reason: str | None = None
    outputs: tuple[OutputFigures, ...] = ()
    error: float | None = None
    total_error: float | None = None
    op: str | None = None
    kernel: str | None = None
    kernel_created_by: str | None = None
    tensor: WrongTensor | None = None
    argument: int | None = None  # the position of `tensor` among the arguments of `kernel`
    reaches_outputs: bool | None = None
    compared_values: ComparedValues | None = None
    kind: FindingKind | None = None  # None for a drift whose figures say all that is known
    error_text: str | None = None
    skip_code: SkipCode | None = None
    is_harmless_skip: bool = False  # skipped, in a way that still allows a clean verdict
    function: str | None = None  # the entry function in which a wrong step shows
    operator: str | None = None  # `op` with its attributes, if TVM lowers it wrongly
    condition: str | None = None
    call: int | None = None  # the first of the program's calls in which a wrong step shows
    call_text: str | None = None  # the same in words, if it is a script's or a driver's
    witness_calls: Sequence[RecordedCall] = ()  # that call, after those that made its state
    wrong_arrays: tuple[Array, Array] | None = None  # of `tensor`: as expected, and as it is
    is_intended: bool = False
    rewrite: WrongRewrite | None = None
    store: WrongStore | None = None
    by_kernel: Mapping[str, Outcome] | None = None  # of those that a TIR step changed


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Return the first of the outcomes that are of most concern."""
    return max(outcomes, key=lambda outcome: (outcome.status.concern, not outcome.is_harmless_skip))


def skipped(why: Skip, *, is_harmless: bool = False) -> Outcome:
    """Return the outcome of a step that was not checked."""
    return Outcome(Status.SKIPPED, why.reason, skip_code=why.code, is_harmless_skip=is_harmless)


def crashed(
    kind: FindingKind, reason: str, kernel: str | None, error_text: str | None = None
) -> Outcome:
    """Return the outcome of a step that is a `crash`."""
    return Outcome(Status.CRASH, reason, kernel=kernel, kind=kind, error_text=error_text)


def baseline_skip(failure: Failure, what: str) -> Skip:
    """Return why steps cannot be checked, when the snapshot before them fails to run."""
    code = _BASELINE_SKIPS.get(failure.kind, SkipCode.BASELINE_FAILED)
    remedy = "; raise `timeout`" if code is SkipCode.TIMED_OUT else ""
    return Skip(code, f"{what}: {failure.reason}{remedy}")


def confirmed(outcome: Outcome, history: History, runs: SnapshotRuns) -> Outcome:
    """Return a crash as a skip, if the snapshot is right when TVM's own pipelines build it.

    The crash may then come from the minimal lowering, which the user's build never meets.
    """
    if outcome.kind not in _MAY_BE_OUR_LOWERING:
        return outcome
    stock = runs.built_by_tvm()
    if stock.failure is not None or compare(history, stock).status.is_wrong:
        return outcome
    reason = (
        f"it is right when TVM builds it, but not with RelayWatch's lowering ({outcome.reason})"
    )
    return skipped(Skip(SkipCode.NOT_CONFIRMED, reason))


def outcome_of(failure: Failure, usual_seconds: float | None, context: Context) -> Outcome:
    """Return the outcome of a step whose snapshot gave no values.

    The step is blamed only for what its snapshot does when it runs, or for being ill-formed. A
    failed build may be the fault of RelayWatch's own lowering.
    """
    kind, kernel = failure.kind, failure.kernel
    subject = "it" if kernel is None else f"kernel {kernel}"
    if kind in _DRIFTS:
        return Outcome(
            Status.DRIFT, f"{subject} {failure.reason}", kernel=kernel, kind=_DRIFTS[kind]
        )
    if kind is FailureKind.ILL_FORMED:
        reason = f"the module is ill-formed: {failure.reason}"
        return crashed(FindingKind.ILL_FORMED, reason, kernel, failure.reason)
    if kind in _CRASHES_WHEN_RUN:
        reason = f"when run, {subject} {failure.reason}"
        return crashed(_CRASHES_WHEN_RUN[kind], reason, kernel, failure.error_text)
    if kind is FailureKind.TIMED_OUT:
        if (usual_seconds or 0) * _HANG_FACTOR < context.seconds_allowed(usual_seconds):
            return crashed(FindingKind.HUNG, f"{subject} hangs: it {failure.reason}", kernel)
        return skipped(Skip(SkipCode.TIMED_OUT, f"it {failure.reason}; raise `timeout`"))
    if kind is FailureKind.BUILD_TIMED_OUT:
        if (context.options.timeout or math.inf) > _USUAL_BUILD_SECONDS * _HANG_FACTOR:
            reason = f"{subject} hangs the code generator: it {failure.reason}"
            return crashed(FindingKind.BUILD_HUNG, reason, kernel)
        return skipped(Skip(SkipCode.TIMED_OUT, f"{subject} {failure.reason}; raise `timeout`"))
    if kind is FailureKind.OWN_ERROR:
        reason = f"RelayWatch failed to run it, which is a bug in RelayWatch: {failure.reason}"
        return skipped(Skip(SkipCode.INTERNAL_ERROR, reason))
    if kind is FailureKind.NOT_BUILT:
        return skipped(Skip(SkipCode.NOT_BUILT, f"it could not be built: {failure.reason}"))
    is_harmless = kind is FailureKind.CANNOT_RUN_HERE
    return skipped(Skip(_SKIPS[kind], failure.reason), is_harmless=is_harmless)
