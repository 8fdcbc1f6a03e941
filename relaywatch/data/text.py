"""Wording that the messages of several stages share."""

from __future__ import annotations

_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_LONG_TIME_UNITS = (("hours", 3600.0), ("minutes", 60.0))  # each is used from two of it up
RACE_REASON = "the result differs from run to run, which suggests a race or a stray read"


def counted(count: int, noun: str) -> str:
    """Return "1 kernel" or "1,200 kernels"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_size(count: float) -> str:
    """Return a number of bytes as "1.5 GB" or "300 MB"."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def describe_seconds(seconds: float, *, signed: bool = False) -> str:
    """Return a time as "114 µs" or "30 minutes". With `signed`, a positive one gets a plus."""
    units = [*(unit for unit in _LONG_TIME_UNITS if abs(seconds) >= 2 * unit[1]), *_TIME_UNITS]
    name, size = next((unit for unit in units if abs(seconds) >= unit[1]), units[-1])
    return f"{'+' if signed and seconds > 0 else ''}{float(f'{seconds / size:.3g}'):,g} {name}"
