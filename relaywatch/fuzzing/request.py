"""What the user asks of `relaywatch fuzz`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relaywatch.sweep.plan.check_arguments import CommonArguments
from relaywatch.sweep.request import Resources


@dataclass(frozen=True)
class Subject:
    """The passes under test, and how they are judged. With no `passes`, they are TVM's own."""

    passes: tuple[str, ...] = ()  # as `--passes` names them, with `ROOT` before each path
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `RelayWatch`
    mentioned: tuple[str, ...] = ()  # the operators that the passes' source names, in order


@dataclass(frozen=True)
class FuzzRequest:
    """What to fuzz, for how long, and where the results go. It ends at the first limit."""

    subject: Subject
    common: CommonArguments  # the files of the passes, and what identifies them
    seed: int
    seconds: float | None
    count: int | None  # of programs that are checked
    out: Path | None
    resources: Resources = field(default_factory=Resources)
    baseline: Path | None = None
    is_fresh: bool = False
