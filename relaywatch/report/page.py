"""`report.html`: one file that works offline."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined

from relaywatch.report import wording
from relaywatch.results import Report


def render_page(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("relaywatch.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(report=report, wording=wording)
