"""Prints IR as text for people to read and compare."""

from __future__ import annotations

import re
from typing import Any

# Relay prints a target's address, and a type after every expression that happens to have been
# inferred. Both differ between snapshots that mean the same.
_INCIDENTAL = re.compile(r"(?<=Target\()id=\w+, | /\* (?:ty|span)=.*? \*/")
_FUNCTION_START = re.compile(r"\n(?=    @R\.function)")


def module_text(module: Any) -> str:
    """Return a module's text, with private Relax functions last so that the entry is in sight."""
    parts = _FUNCTION_START.split(_INCIDENTAL.sub("", str(module)))
    return "\n".join(sorted(parts, key=lambda part: "private=True" in part.partition("\n")[0]))


def kernel_text(function: Any) -> str:
    """Return a function's text, without the details that vary between equal functions."""
    return _INCIDENTAL.sub("", str(function))
