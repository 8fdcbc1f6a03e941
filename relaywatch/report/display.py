"""Saves diffs as files, and shows diffs and reports in Jupyter.

`StepDiff.save` and the two `_repr_html_` methods call this module.
"""

from __future__ import annotations

from pathlib import Path

from markupsafe import Markup

from relaywatch.errors import RelayWatchError, UsageError
from relaywatch.report.html.page import render_page, template
from relaywatch.report.picture.drawing import step_dot
from relaywatch.report.picture.engine import render
from relaywatch.report.picture.inline import SECONDS, inline_svg
from relaywatch.report.visible import visible
from relaywatch.results import Report, StepDiff

_FORMS = {
    ".svg": "svg",
    ".png": "png",
    ".dot": "dot",
    ".gv": "dot",
    ".diff": "text",
    ".txt": "text",
}
_FRAME = Markup(
    '<iframe sandbox="allow-scripts" title="RelayWatch report" srcdoc="{}" '
    'style="width: 100%; height: 860px; border: 1px solid #8884; border-radius: 6px"></iframe>'
)


def report_html(report: Report) -> str:
    """Return the report's page in an iframe, which isolates its styles and key bindings."""
    return str(_FRAME.format(render_page(report)))


def diff_html(diff: StepDiff) -> str:
    """Return a diff as HTML: its picture if it has a graph, and otherwise its text."""
    (svg,) = render([step_dot(diff)], "svg", SECONDS) if diff.graph else (None,)
    return template("notebook.html").render(diff=diff, svg=svg and inline_svg(svg))


def diff_lines(diff: StepDiff) -> list[str]:
    """Return a diff's title and IR diffs as printable lines."""
    lines = [diff.title]
    for text in diff.texts:
        lines += ["", f"--- {text.name}, before", f"+++ {text.name}, after", *text.lines]
        lines += [f"@@ {text.omitted:,} more lines were not kept"] if text.omitted else []
    for verb, names in (("added", diff.kernels_added), ("removed", diff.kernels_removed)):
        lines += ["", f"@@ kernels {verb}: {', '.join(names)}"] if names else []
    if diff.kernels_omitted:
        lines += ["", f"@@ the text of {diff.kernels_omitted:,} more kernels was not kept"]
    return [visible(line) for line in lines]


def save_diff(diff: StepDiff, path: Path, *, full: bool) -> None:
    """Write a diff in the format that the path's suffix names. Raises `RelayWatchError`."""
    form = _FORMS.get(path.suffix.lower())
    if form is None:
        raise UsageError(f"Cannot tell a format from {path}. End it in .svg, .png, .dot or .diff.")
    try:
        path.write_bytes(_content(diff, form, full))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def _content(diff: StepDiff, form: str, full: bool) -> bytes:
    if form == "text":
        return "".join(f"{line}\n" for line in diff_lines(diff)).encode()
    source = step_dot(diff, full=full)
    if form == "dot":
        return source.encode()
    (picture,) = render([source], form, seconds=None)
    if picture is None:
        raise RelayWatchError(
            f"Graphviz could not draw step {diff.step}. Check that pygraphviz 2 is installed, or "
            "save the diff as .dot."
        )
    return picture
