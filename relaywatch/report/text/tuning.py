"""Words what a watched compile did with its tuning logs, for the terminal and the page."""

from __future__ import annotations

from collections import Counter

from relaywatch.results import Finding, Report
from relaywatch.results.tuning import KernelUse, LogUse, Use

_MOST_KERNELS = 12
_WORDS = {Use.TUNED: "tuned", Use.FALLBACK: "fell back", Use.MISAPPLIED: "misapplied"}
Row = tuple[str, str]


def caveat(report: Report) -> str:
    """Return a clause for a clean headline if a log was unused or misapplied, or else ""."""
    if any(log.matches_nothing for log in report.tuning):
        return ", but the tuning log matches nothing"
    if any(kernel.use is Use.MISAPPLIED for log in report.tuning for kernel in log.kernels):
        return ", but tuning records were misapplied"
    return ""


def record_rows(finding: Finding) -> list[Row]:
    """Return the rows that name a wrong kernel's tuning record and instruction, if known."""
    rows = [] if finding.record is None else [("tuning record", str(finding.record))]
    return rows + ([("instruction", finding.instruction)] if finding.instruction else [])


def log_line(log: LogUse) -> str:
    """Return a log's name, and how many kernels were tuned, fell back or were misapplied."""
    counts = Counter(kernel.use for kernel in log.kernels)
    others = [f"{counts[use]} {word(use)}" for use in (Use.FALLBACK, Use.MISAPPLIED) if counts[use]]
    tuned = f"{counts[Use.TUNED]} of {len(log.kernels)} tunable kernels tuned"
    return f"{log.name}: {', '.join([tuned, *others])}"


def word(use: Use) -> str:
    """Return the words that are shown for a `Use`."""
    return _WORDS[use]


def source(kernel: KernelUse) -> str:
    """Return where a kernel's record is, or the nearest one and why that did not match."""
    if kernel.record is not None:
        return ", ".join(filter(None, [str(kernel.record), kernel.reason]))
    is_placed = kernel.nearest is not None and kernel.nearest.file is not None
    return f"{kernel.reason} (nearest: {kernel.nearest})" if is_placed else kernel.reason or ""


def by_concern(log: LogUse) -> list[KernelUse]:
    """Return a log's kernels: misapplied first, then those that fell back, then tuned."""
    order = [Use.MISAPPLIED, Use.FALLBACK, Use.TUNED]
    return sorted(log.kernels, key=lambda kernel: (order.index(kernel.use), not kernel.nearest))


def log_rows(report: Report, *, with_kernels: bool) -> list[Row]:
    """Return a row for each log and, if `with_kernels`, rows for its first kernels."""
    rows = []
    for log in report.tuning:
        rows.append(("tuning", log_line(log)))
        kernels = by_concern(log) if with_kernels else []
        for kernel in kernels[:_MOST_KERNELS]:
            rows.append((f"  {word(kernel.use)}", f"{kernel.kernel}: {source(kernel)}"))
        if hidden := len(kernels[_MOST_KERNELS:]):
            rows.append(("", f"and {hidden} more, in the report"))
    return rows
