"""Wording that the messages of several stages share."""

from __future__ import annotations

RACE_REASON = "the result differs from run to run, which suggests a race or a stray read"


def counted(count: int, noun: str) -> str:
    """Return "1 kernel" or "1,200 kernels"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_size(count: float) -> str:
    """Return a number of bytes as "1.5 GB" or "300 MB"."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
