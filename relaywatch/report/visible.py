"""A model's names may hold characters that XML forbids, or that reorder the text around them."""

from __future__ import annotations


def visible(text: str) -> str:
    """Each character that does not print is spelled as its escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
