"""Where the disk cache is."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CachePlace:
    """The cache's folder, and its limit in bytes."""

    folder: Path
    limit: int
    salt: str = ""  # a digest of all that a result depends on besides its key
