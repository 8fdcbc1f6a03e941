"""Why a job gave no answer. `check/steps/outcome.py` decides which failures blame a pass."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from relaywatch.errors import NeedsGpu, Unsupported, brief


class FailureKind(Enum):
    """The cause of a `Failure`."""

    UNSUPPORTED = auto()
    OTHER_STAND_INS = auto()  # than the baseline had, so the results cannot be compared
    NEEDS_GPU = auto()
    CANNOT_RUN_HERE = auto()
    NOT_BUILT = auto()
    DISCONNECTED = auto()
    DEVICE_TROUBLE = auto()  # with the machine or the driver
    DEVICE_LOST = auto()  # the same, and the worker can no longer use the device
    ILL_FORMED = auto()
    OWN_ERROR = auto()
    OUT_OF_MEMORY = auto()
    OVERWROTE_A_BLOB = auto()  # the pool tries again, and never returns this
    BUILD_TIMED_OUT = auto()  # of one kernel
    # The rest happen while the snapshot runs.
    RAISED = auto()
    DIED = auto()
    DEVICE_FAULT = auto()
    OUT_OF_BOUNDS = auto()
    RACE = auto()
    NEVER_WRITTEN = auto()
    TIMED_OUT = auto()


@dataclass(frozen=True)
class Failure:
    """What a worker gives in place of an answer. `reason` is only ever shown to people."""

    kind: FailureKind
    reason: str
    kernel: str | None = None
    error_text: str | None = None  # the exception or the signal, without our words around it
    call: int | None = None  # which of the job's calls was being made

    @staticmethod
    def raised(kind: FailureKind, error: Exception, kernel: str | None = None) -> Failure:
        """Return the failure of a snapshot that raised `error` when it was run."""
        return Failure(kind, f"raises {brief(error)}", kernel, brief(error))


OUT_OF_MEMORY = Failure(
    FailureKind.OUT_OF_MEMORY,
    "running it needs more memory than is free. Check smaller shapes, or free some memory",
)


class Failed(Exception):
    """Carries a `Failure` out of the code that runs a job."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


def unsupported(error: Unsupported, kernel: str | None = None) -> Failure:
    """Return the failure that an `Unsupported` exception stands for."""
    kind = FailureKind.NEEDS_GPU if isinstance(error, NeedsGpu) else FailureKind.UNSUPPORTED
    return Failure(kind, str(error), kernel)
