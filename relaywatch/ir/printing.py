"""IR as text, for people to read and compare."""

from __future__ import annotations

import re
from typing import Any

# Relay prints a target's address, and a type after every expression that happens to have been
# inferred. Both differ between snapshots that mean the same.
_INCIDENTAL = re.compile(r"(?<=Target\()id=\w+, | /\* (?:ty|span)=.*? \*/")
_FUNCTION_START = re.compile(r"\n(?=    @R\.function)")


def module_text(module: Any) -> str:
    """Private Relax functions come last, so that new ones do not push the entry out of sight."""
    parts = _FUNCTION_START.split(_INCIDENTAL.sub("", str(module)))
    return "\n".join(sorted(parts, key=lambda part: "private=True" in part.partition("\n")[0]))


def kernel_text(function: Any) -> str:
    return _INCIDENTAL.sub("", str(function))
