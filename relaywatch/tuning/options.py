"""The options that an audit and a comparison of speed share."""

from __future__ import annotations

from dataclasses import dataclass

from relaywatch.options import Options
from relaywatch.tuning.child import Templates


@dataclass(frozen=True)
class TuningOptions:
    """How to build and run the records of a log."""

    options: Options
    target: str | None = None  # in place of each record's own
    templates: tuple[Templates, ...] = ()
