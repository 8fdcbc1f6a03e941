"""What every part of one check shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array
from relaywatch.execute.pool import Pool
from relaywatch.options import Options

ORIGINAL_SECONDS = 1800.0
_LEAST_SECONDS = 20.0
_SLOWDOWN_ALLOWED = 50


class Progress(Protocol):
    """Amounts are in steps that changed a module."""

    def expect(self, total: float) -> None: ...

    def advance(self, amount: float, doing: str) -> None: ...


class Unseen:
    """Progress that no one is shown."""

    def expect(self, total: float) -> None:
        pass

    def advance(self, amount: float, doing: str) -> None:
        pass


@dataclass
class Context:
    options: Options
    pool: Pool
    progress: Progress
    save_inputs: Callable[[str, dict[str, Array]], None]
    warnings: list[str] = field(default_factory=list)
    ended_in_error: bool = False
    reference_subject: tuple[Snapshot, str] | None = None

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def seconds_allowed(self, usual: float | None) -> float:
        """For a snapshot whose predecessor takes `usual` seconds; None for the original."""
        if self.options.timeout is not None:
            return self.options.timeout
        return ORIGINAL_SECONDS if usual is None else _LEAST_SECONDS + _SLOWDOWN_ALLOWED * usual
