"""The error that ended a run's `relaywatch check`, as data that its process hands to the sweep."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relaywatch.errors import RelayWatchError
from relaywatch.models.shapes import FixedBatchError
from relaywatch.results._enum import TextEnum
from relaywatch.results.json import from_json, to_json
from relaywatch.runfolder.files import write_atomically


class ErrorCode(TextEnum):
    """Why a check gave no report."""

    FIXED_BATCH = "fixed batch"  # the model's file fixes another batch size
    BAD_USAGE = "bad usage"  # any other error with which the command exits
    NOT_COMPLETED = "not completed"  # it could not be started, ran out of time, or was lost


@dataclass(frozen=True)
class CheckError:
    """A code for the sweep to act on, and a message that is only shown."""

    code: ErrorCode
    message: str


def save_error(file: Path, error: RelayWatchError) -> None:
    """Write `error` for `load_error`. If that fails, the sweep still has the exit code and log."""
    if isinstance(error, FixedBatchError):
        coded = CheckError(ErrorCode.FIXED_BATCH, error.reason)
    else:
        coded = CheckError(ErrorCode.BAD_USAGE, str(error))
    with suppress(OSError):
        write_atomically(file, json.dumps(to_json(coded)).encode())


def load_error(file: Path) -> CheckError | None:
    """Return what `save_error` wrote, or None if it wrote nothing."""
    with suppress(OSError, ValueError):
        error: CheckError = from_json(CheckError, json.loads(file.read_bytes()), "the error")
        return error
    return None
