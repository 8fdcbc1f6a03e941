"""The sentences about the tuning logs of a watched compile."""

from __future__ import annotations

from collections import Counter

from relaywatch.results import Finding, Report
from relaywatch.results.tuning import KernelUse, LogUse, Use

_MOST_KERNELS = 12
_WORDS = {Use.TUNED: "tuned", Use.FALLBACK: "fell back", Use.MISAPPLIED: "misapplied"}
Row = tuple[str, str]


def caveat(report: Report) -> str:
    """For the headline, since a build that ignores its log is otherwise a clean one."""
    if any(log.matches_nothing for log in report.tuning):
        return ", but the tuning log matches nothing"
    if any(kernel.use is Use.MISAPPLIED for log in report.tuning for kernel in log.kernels):
        return ", but tuning records were misapplied"
    return ""


def record_rows(finding: Finding) -> list[Row]:
    rows = [] if finding.record is None else [("tuning record", str(finding.record))]
    return rows + ([("instruction", finding.instruction)] if finding.instruction else [])


def log_line(log: LogUse) -> str:
    counts = Counter(kernel.use for kernel in log.kernels)
    others = [f"{counts[use]} {word(use)}" for use in (Use.FALLBACK, Use.MISAPPLIED) if counts[use]]
    tuned = f"{counts[Use.TUNED]} of {len(log.kernels)} tunable kernels tuned"
    return f"{log.name}: {', '.join([tuned, *others])}"


def word(use: Use) -> str:
    return _WORDS[use]


def source(kernel: KernelUse) -> str:
    """Where its record is, or the nearest one, and what is wrong with that."""
    if kernel.record is not None:
        return ", ".join(filter(None, [str(kernel.record), kernel.reason]))
    is_placed = kernel.nearest is not None and kernel.nearest.file is not None
    return f"{kernel.reason} (nearest: {kernel.nearest})" if is_placed else kernel.reason or ""


def by_concern(log: LogUse) -> list[KernelUse]:
    order = [Use.MISAPPLIED, Use.FALLBACK, Use.TUNED]
    return sorted(log.kernels, key=lambda kernel: (order.index(kernel.use), not kernel.nearest))


def log_rows(report: Report, *, with_kernels: bool) -> list[Row]:
    rows = []
    for log in report.tuning:
        rows.append(("tuning", log_line(log)))
        kernels = by_concern(log) if with_kernels else []
        for kernel in kernels[:_MOST_KERNELS]:
            rows.append((f"  {word(kernel.use)}", f"{kernel.kernel}: {source(kernel)}"))
        if hidden := len(kernels[_MOST_KERNELS:]):
            rows.append(("", f"and {hidden} more, in the report"))
    return rows
