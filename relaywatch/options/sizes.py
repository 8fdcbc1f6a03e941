"""Parses `cache` and `memory`, from an argument or else from the environment."""

from __future__ import annotations

import numbers
import os
import re
from pathlib import Path
from typing import Any

from relaywatch.data.cache import CachePlace
from relaywatch.errors import UsageError

CACHE, CACHE_SIZE, MEMORY = "RELAYWATCH_CACHE", "RELAYWATCH_CACHE_SIZE", "RELAYWATCH_MEMORY"
_DEFAULT_CACHE_SIZE = "4GB"
_OFF = ("off", "0", "no", "false", "none")
_SIZE = re.compile(r"(\d+(?:\.\d*)?(?:e\d+)?)\s*(?:([kmgt])(i?))?b?")


def parse_cache(cache: Any) -> CachePlace | None:
    """Return the cache's place, or None for no cache.

    `cache` is False, a folder, or True for the usual folder. None leaves it to the environment.
    """
    if cache is None:
        cache = os.environ.get(CACHE) or True
    if cache is False or (isinstance(cache, str) and cache.strip().lower() in _OFF):
        return None
    if cache is True:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        cache = Path(home) / "relaywatch"
    if not isinstance(cache, str | os.PathLike):
        raise UsageError(f"cache must be True, False or the path of a folder, not {cache!r}.")
    limit = parse_size(CACHE_SIZE, os.environ.get(CACHE_SIZE) or _DEFAULT_CACHE_SIZE)
    return CachePlace(Path(cache).expanduser().absolute(), limit)


def parse_memory(memory: Any) -> int | None:
    """Return the memory budget in bytes, or None if there is none."""
    if memory is None:
        return parse_size(MEMORY, os.environ[MEMORY]) if os.environ.get(MEMORY) else None
    return parse_size("memory", memory)


def parse_size(name: str, value: Any) -> int:
    """Return a size such as "4GB" or "512MiB" in bytes. `name` is for errors."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    match = _SIZE.fullmatch(f"{value:.0f}" if is_number else str(value).strip().lower())
    if match is None or float(match[1]) < (1e-3 if match[2] else 1000):  # a bare 4 lacks its unit
        raise UsageError(f"Bad {name} {value!r}. Give a size, such as 4GB or 500MB.")
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return int(float(match[1]) * unit)
