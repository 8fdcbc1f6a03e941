"""Writes `tuning.html`, the chart that compares the speed of two tuning logs."""

from __future__ import annotations

from relaywatch.report.html import page
from relaywatch.report.text import audit
from relaywatch.report.text.comparison import cells, headline, legend, remark, speed_of, total_rows
from relaywatch.results.audits import SpeedComparison


def render(comparison: SpeedComparison) -> str:
    """Return the page, as one self-contained HTML document."""
    sides = [side for pair in comparison.workloads for side in (pair.log, pair.against)]
    longest = max((side.calls * side.measured.high for side in sides if side.measured), default=0)
    return page.template("comparison.html").render(
        comparison=comparison,
        headline=headline(comparison),
        facts=[
            *legend(comparison),
            *total_rows(comparison),
            *audit.aside_rows(comparison.bad_lines, comparison.warnings),
        ],
        share=lambda seconds: f"{100 * seconds / (longest or 1):.2f}%",
        longest=longest,
        cells=cells,
        remark=remark,
        speed_of=speed_of,
        style=page.assets(("theme.css", "page.css", "comparison.css")),
    )
