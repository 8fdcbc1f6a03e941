"""IR as text, for people to read and compare."""

from __future__ import annotations

import re
from typing import Any

# Relay prints a target's address, and a type after every expression that happens to have been
# inferred. Both differ between snapshots that mean the same.
_INCIDENTAL = re.compile(r"(?<=Target\()id=\w+, | /\* (?:ty|span)=.*? \*/")


def module_text(module: Any) -> str:
    return _INCIDENTAL.sub("", str(module))


def kernel_text(function: Any) -> str:
    return _INCIDENTAL.sub("", str(function))
