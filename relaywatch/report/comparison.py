"""The two forms of a comparison of tuning logs: `summary` is text, and `render` is HTML."""

from relaywatch.report.html.comparison import render
from relaywatch.report.text.comparison import summary

__all__ = ["render", "summary"]
