"""IR as text, for people to read."""

from __future__ import annotations

from typing import Any


def module_text(module: Any) -> str:
    return str(module)


def kernel_text(function: Any) -> str:
    return str(function)
