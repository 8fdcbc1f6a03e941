"""The arguments that a run was checked with, so that a part of it can be checked again."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from relaywatch.results import FORMAT
from relaywatch.runfolder.folder import SETTINGS, RunFolder


@dataclass(frozen=True)
class SavedOptions:
    """The content of `inputs/settings.json`. A budget is `rtol` and `atol`.

    A remote device is not kept.
    """

    entry: str | None = None
    seed: int = 0
    timeout: float | None = None
    budget: tuple[float, float] | None = None
    reference_budget: tuple[float, float] | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    device: str | None = None
    intended: Sequence[str] = ()


def write_settings(folder: RunFolder, settings: SavedOptions) -> None:
    """Save the options."""
    if folder.error is None:
        folder.write(SETTINGS, json.dumps({"format": FORMAT, **asdict(settings)}).encode())


def read_settings(folder: RunFolder) -> SavedOptions:
    """Return the saved options, or the defaults for a run that has none."""
    file = folder.path / SETTINGS
    data: dict[str, Any] = json.loads(file.read_bytes()) if file.exists() else {}
    return SavedOptions(**{key: data[key] for key in asdict(SavedOptions()) if key in data})
