"""The exceptions that users can catch, and the ones that the stages share."""

from __future__ import annotations

from relaywatch.results import Report


class RelayWatchError(Exception):
    """The base of every error that RelayWatch raises on purpose."""


class UsageError(RelayWatchError, ValueError):
    """An argument or a file that cannot be used. The message names the cause and the remedy."""


class UnsupportedTVMError(RelayWatchError, ImportError):
    """No TVM is installed, or one that RelayWatch cannot work with."""


class DriftError(RelayWatchError):
    """Raised at the end of the block under `on_drift="raise"`, for a drift or a crash."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class Unsupported(Exception):
    """RelayWatch cannot handle this module. It never reaches users, and never blames a pass."""


class NeedsGpu(Unsupported):
    """A kernel is so far lowered for a GPU that running its threads in turn would be wrong."""


class SnapshotRaised(Exception):
    """TVM raised `error` while it ran a snapshot. Any other exception is RelayWatch's own."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


def reason_of(error: BaseException) -> str:
    """Return the message of one of our own errors as it is, and any other as `brief` does."""
    return str(error) if isinstance(error, RelayWatchError | Unsupported) else brief(error)


def brief(error: BaseException, limit: int = 400) -> str:
    """Return an exception as one line, without the C++ stack trace that TVM puts in its message."""
    lines = [line for line in str(error).splitlines() if line.strip()]
    if lines and lines[0].startswith("Traceback"):
        lines = [line for line in lines[1:] if not line.startswith(" ")] or lines[-1:]
    text = " ".join(" ".join(lines).split())
    name = type(error).__name__
    text = text if text.startswith(name) else f"{name}: {text}".removesuffix(": ")
    return text if len(text) <= limit else text[: limit - 1] + "…"
