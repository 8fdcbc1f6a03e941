"""Splits the lists that `--passes` and `--disable-pass` take. It needs no TVM."""

from __future__ import annotations


def split_list(text: str) -> list[str]:
    """Split a list at the commas that are outside any brackets."""
    items, depth = [""], 0
    for char in text:
        depth += (char in "([{") - (char in ")]}")
        if char == "," and depth == 0:
            items.append("")
        else:
            items[-1] += char
    return [item.strip() for item in items if item.strip()]
