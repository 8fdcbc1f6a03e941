"""`relaywatch cache`: shows or clears the disk cache."""

from __future__ import annotations

import sys
from typing import Annotated

import typer
from rich.text import Text

from relaywatch.data.text import describe_size
from relaywatch.errors import UsageError
from relaywatch.execute.cache.files import CacheFiles
from relaywatch.options.sizes import CACHE, parse_cache
from relaywatch.report.text import terminal


def command(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
) -> None:
    """Show where the disk cache is and how large, or clear it."""
    place = parse_cache(None)
    line = f"The cache is off. Unset {CACHE} to use it."
    if place is not None:
        store = CacheFiles(place)
        try:
            if clear:
                store.clear()
            size = describe_size(store.size())
        except OSError as error:
            raise UsageError(
                f"Cannot use the cache {place.folder}: {error.strerror}. Set {CACHE} to another."
            ) from error
        line = f"{place.folder}: {size} of at most {describe_size(place.limit)}"
    terminal.write(Text(terminal.inert(line)), sys.stdout)
