"""The JSON values of a log, one line at a time."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from relaywatch.errors import UsageError

_DECODER = json.JSONDecoder()
_PADDING = " \t\r\n\ufeff\0\x1a"
# Where another file's first record may begin, if `cat` joined it to a line that was cut off.
_RECORD_START = re.compile(r'\{\s*"(?:input|i)"\s*:\s*\[|\[\d+,\s*\[\[\[|\["\d+",\s*"')
CUT_OFF = "it is cut off, or is not JSON"


class Line(NamedTuple):
    """One JSON value of a log. `value` is None for a comment, and for what cannot be read."""

    number: int
    text: str
    value: Any

    @property
    def is_comment(self) -> bool:
        """Whether it starts with `#` or `//`."""
        return self.text.startswith(("#", "//"))


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the values of a UTF-8 or UTF-16 file. Several may be on one line."""
    try:
        with path.open("rb") as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if is_wide else "utf-8", errors="replace") as text:
            for number, line in enumerate(text, 1):
                yield from _values(number, line.strip(_PADDING))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _values(number: int, text: str) -> Iterator[Line]:
    while text:
        value, end = None, 0
        with suppress(ValueError, RecursionError):
            value, end = _DECODER.raw_decode(text)
        if not isinstance(value, list | dict):
            is_comment = Line(number, text, None).is_comment
            following = None if is_comment else _RECORD_START.search(text, 1)
            value, end = None, following.start() if following else len(text)
        yield Line(number, text[:end], value)
        text = text[end:].lstrip(_PADDING)
