"""Numbers as words, for the messages of every stage."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    """Return "1 kernel" or "1,200 kernels"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_size(count: float) -> str:
    """Return a number of bytes as "1.5 GB" or "300 MB"."""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
