"""A sweep as JSON, as JUnit XML and as a page."""

from __future__ import annotations

import json
from dataclasses import asdict
from xml.etree import ElementTree

from relaywatch.report.html.page import assets, template
from relaywatch.report.visible import visible
from relaywatch.results.json import to_json
from relaywatch.sweep.output import wording
from relaywatch.sweep.output.failure_pattern import read_row
from relaywatch.sweep.output.matrix import spans
from relaywatch.sweep.plan.axes import AXES, spell, varying
from relaywatch.sweep.results.bugs import bugs_of, unchecked_of
from relaywatch.sweep.results.folder import FORMAT
from relaywatch.sweep.results.runs import BaselineChange, RunVerdict, Sweep, SweepRun, by_model


def as_json(sweep: Sweep) -> str:
    """Return the text of `sweep.json`."""
    bugs = [
        {
            **to_json(bug.cause),
            "where": bug.where,
            "models": bug.models,
            "runs": [{"model": run.model, "setting": asdict(run.setting)} for run in bug.runs],
            "known": bug.is_known,
        }
        for bug in bugs_of(sweep)
    ]
    readings = {model: read_row(runs) for model, runs in by_model(sweep.runs).items()}
    head = {"format": FORMAT, "verdict": sweep.verdict, "exit_code": sweep.verdict.exit_code}
    return json.dumps({**head, "bugs": bugs, "readings": readings, **to_json(sweep)}, indent=1)


def as_junit(sweep: Sweep) -> str:
    """Return JUnit XML, with a suite for each model and a case for each setting."""
    root = ElementTree.Element("testsuites", name="relaywatch sweep")
    for model, runs in by_model(sweep.runs).items():
        suite = ElementTree.SubElement(root, "testsuite", name=visible(model))
        suite.extend(map(_test_case, runs))
        _count(suite)
    _count(root)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _test_case(run: SweepRun) -> ElementTree.Element:
    name, seconds = visible(run.setting.label()), f"{run.seconds:.2f}"
    case = ElementTree.Element("testcase", classname=visible(run.model), name=name, time=seconds)
    if run.verdict is not RunVerdict.CLEAN:
        tag = "skipped" if not run.fails else "failure" if run.verdict.is_wrong else "error"
        known = "known from the baseline: " if run.change is BaselineChange.KNOWN else ""
        message = visible(f"{known}{run.verdict}: {run.message}".removesuffix(": "))
        result = ElementTree.SubElement(case, tag, message=message, type=str(run.verdict))
        details = [message, *map(str, run.causes), run.link or ""]
        result.text = "\n".join(map(visible, details)).strip()
    return case


def _count(element: ElementTree.Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(list(element.iter(tag)))))
    seconds = sum(float(case.attrib["time"]) for case in element.iter("testcase"))
    element.set("time", f"{seconds:.2f}")


def as_page(sweep: Sweep) -> str:
    """Return the text of `index.html`."""
    axes = list(varying(sweep.settings))
    heading = {
        AXES[axis]: [(spell(group[0].value(axis)), len(group)) for group in groups]
        for axis, groups in spans(sweep.settings, axes).items()
    }
    return template("sweep.html").render(
        sweep=sweep,
        words=wording,
        axes=axes,
        heading=heading,
        rows=by_model(sweep.runs),
        by_model=by_model,
        read_row=read_row,
        bugs=bugs_of(sweep),
        unchecked=unchecked_of(sweep),
        style=assets(("theme.css", "page.css", "sweep.css")),
    )
