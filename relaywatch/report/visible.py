"""Escapes unprintable characters in a model's names.

XML forbids some of them, and others reorder the text around them.
"""

from __future__ import annotations


def visible(text: str) -> str:
    """Return the text with each unprintable character replaced by its Python escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
