"""Formats the numbers of a report."""

from __future__ import annotations


def number(value: float, digits: int = 2) -> str:
    """Format a number to about `digits` significant digits, with an exponent if it is extreme."""
    if 10**digits <= abs(value) < 1e5:
        return f"{value:.0f}"
    if value and not 1e-3 <= abs(value) < 1e5:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    return f"{float(f'{value:.{digits}g}'):g}"


def percent(share: float) -> str:
    """Format a share as a percentage. Only 0 gives 0%, and only 1 gives 100%."""
    if 0.99 < share < 1:
        return "over 99%"
    return f"{100 * share:.0f}%" if share >= 0.1 or not share else f"{number(100 * share)}%"
