"""Renders `report.html`, a single file that works offline, and loads the templates."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from relaywatch.data.text import counted
from relaywatch.report.html import plot
from relaywatch.report.html.tree import duration, pass_tree
from relaywatch.report.picture.inline import Picture, pictures_of
from relaywatch.report.picture.labels import PALETTE
from relaywatch.report.text import tuning, wording
from relaywatch.report.text.numbers import number
from relaywatch.report.visible import visible
from relaywatch.results import GraphDiff, Report, State, Status, StepDiff, Transform

_MOST_PICTURES = 60
_SCRIPTS = ("text.js", "folds.js", "graph.js", "tree.js", "page.js")
_STYLES = ("theme.css", "page.css", "step.css")
_STATUS_MARKS = {
    Status.UNCHANGED: "·",
    Status.EXACT: "=",
    Status.ROUNDING: "≈",
    Status.LOSSY: "!",
    Status.SKIPPED: "?",
    Status.DRIFT: "✗",
    Status.CRASH: "✗",
}


def render_page(report: Report) -> str:
    """Return the report as one self-contained HTML document."""
    diffs = _readable_diffs(report)
    wanted = [index for index, diff in diffs.items() if _is_worth_drawing(diff.graph)]
    findings = {finding.step: finding for finding in report.findings}
    drawn = sorted(wanted, key=lambda index: index not in findings)[:_MOST_PICTURES]
    pictures: dict[int, Picture | None] = dict.fromkeys(wanted)
    graphs = [graph for index in drawn if (graph := diffs[index].graph)]
    made, phrases = pictures_of(graphs)
    pictures.update(zip(drawn, made, strict=True))
    script = assets(_SCRIPTS)
    return template("report.html").render(
        report=report,
        diffs=diffs,
        findings=findings,
        pictures=pictures,
        phrases=phrases,
        first_step=_first_step(report, diffs),
        tree=pass_tree(report),
        chart=plot.error_plot(report),
        slowest=max((step.seconds for step in report.steps), default=0),
        style=assets(_STYLES),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def template(name: str) -> Template:
    """Return the template with this file name. It escapes every value that is not `Markup`."""
    return _environment().get_template(name)


def _readable_diffs(report: Report) -> dict[int, StepDiff]:
    diffs = {}
    for index in report.diffs:
        with suppress(ValueError):  # if a saved diff is damaged, only its picture is left out
            diffs[index] = report.diffs[index]
    return diffs


def _is_worth_drawing(graph: GraphDiff | None) -> bool:
    nodes = (*graph.before, *graph.after) if graph else ()
    return any(node.state is not State.KEPT or node.error or node.is_first_wrong for node in nodes)


def _first_step(report: Report, diffs: dict[int, StepDiff]) -> int | None:
    """Return the step at which the page opens.

    That is the culprit, or else the first step that is lossy, changed a layout, or fused operators.
    """
    if report.culprit is not None:
        return report.culprit.step

    def interest(index: int) -> tuple[bool, bool, bool]:
        changes = diffs[index].changes
        return status[index] is Status.LOSSY, bool(changes.layouts), bool(changes.fusions)

    status = {step.index: step.status for step in report.steps}
    return max(diffs, key=interest, default=next(iter(status), None))


def _alike_transforms(transforms: Iterable[Transform]) -> list[tuple[Transform, list[str]]]:
    groups: dict[object, tuple[Transform, list[str]]] = {}
    for each in transforms:
        key = (each.action, each.op, each.source, each.target, each.on_weight)
        groups.setdefault(key, (each, []))[1].append(each.tensor)
    return list(groups.values())


def _bin_indices(number: int, bins: int, length: int) -> str:
    """Return the indices that one bin of an `ErrorMap` covers, such as "5" or "8 to 15"."""
    first, last = number * length // bins, (number + 1) * length // bins - 1
    return str(first) if first == last else f"{first} to {last}"


def _as_text(value: object) -> object:
    if type(value) is not str:
        return value
    return "\n".join(map(visible, value.split("\n")))


@cache
def assets(names: tuple[str, ...]) -> Markup:
    """Return these CSS or JavaScript files of the templates folder, joined for inlining."""
    folder = files("relaywatch.report") / "templates"
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("relaywatch.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, plot=plot, marks=_STATUS_MARKS, palette=PALETTE)
    environment.globals.update(tuning=tuning, counted=counted, bin_indices=_bin_indices)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(duration=duration, alike=_alike_transforms, number=number)
    return environment
