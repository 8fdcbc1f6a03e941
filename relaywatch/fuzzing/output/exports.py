"""The results of fuzzing as JSON and as a page."""

from __future__ import annotations

import json

from relaywatch.fuzzing.output import wording
from relaywatch.fuzzing.results.totals import Totals
from relaywatch.report.html.page import assets, template
from relaywatch.results.json import to_json
from relaywatch.sweep.results.folder import FORMAT


def as_json(totals: Totals) -> str:
    """Return the text of `fuzz.json`."""
    head = {"format": FORMAT, "verdict": totals.verdict, "exit_code": totals.verdict.exit_code}
    return json.dumps({**head, **to_json(totals)}, indent=1)


def as_page(totals: Totals) -> str:
    """Return the text of `index.html`."""
    style = assets(("theme.css", "page.css", "sweep.css"))
    return template("fuzz.html").render(totals=totals, words=wording, style=style)
