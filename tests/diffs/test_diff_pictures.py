"""What Graphviz draws, and the `diff` command, on runs that are built without TVM."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from diff_kit import AWKWARD_NAMES, Sketch, chain, diff_of, residual_network, svg_texts
from typer.testing import CliRunner

from relaywatch import (
    Changes,
    Finding,
    Report,
    Status,
    Step,
    StepDiff,
    UsageError,
    Verdict,
    open_run,
)
from relaywatch.cli import make_app
from relaywatch.report.picture.engine import render
from relaywatch.results import TextDiff
from relaywatch.results.diffs import Aspect, Note
from relaywatch.runfolder.folder import RunFolder
from relaywatch.watch.publish import publish


def report_of(*diffs):
    """The last step is the culprit."""
    diffs = {index: replace(diff, step=index) for index, diff in enumerate(diffs, 1)}
    steps = [Step(0, "input", Status.UNCHANGED)]
    steps += [Step(i, d.pass_name, Status.EXACT, changes=d.changes) for i, d in diffs.items()]
    steps[-1] = replace(steps[-1], status=Status.DRIFT)
    finding = Finding(steps[-1].pass_name, steps[-1].index, Status.DRIFT)
    return Report(Verdict.DRIFT, tuple(steps), (finding,), diffs=diffs)


def kernel_diff(name="kernel"):
    text = TextDiff(name, (" for i in range(4):", "-    A[i] = 1", f"+    A[i] = {name}"), 1, 1)
    return StepDiff(1, "Simplify", Changes("rewritten", "loop"), texts=(text,))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    layout = diff_of(residual_network(2), residual_network(2, nhwc=True), "ConvertLayout")
    folder = RunFolder.create(tmp_path_factory.mktemp("run"))
    return publish(report_of(kernel_diff(), layout), folder).folder


def diff_command(*arguments):
    return CliRunner().invoke(make_app(), ["diff", *map(str, arguments)], catch_exceptions=False)


def drawn(diff, **options):
    diff.save("diff.svg", **options)
    return [text.strip() for text in svg_texts("diff.svg")]


def test_before_is_left_of_after_and_partners_share_a_row(run):
    diff = open_run(run).diff()
    texts = drawn(diff)
    assert {"+ transpose", "~ conv2d", "NCHW → NHWC", "float32[1,8,8,4]", "OHWI"} <= set(texts)
    boxes = {}
    for group in ElementTree.parse("diff.svg").iterfind(".//{*}g[@id]"):
        if "node" in group.get("class") and (box := group.find("{*}polygon")) is not None:
            xs, ys = zip(
                *(map(float, p.split(",")) for p in box.get("points").split()), strict=True
            )
            boxes[group.get("id")] = (min(xs), (min(ys) + max(ys)) / 2)
    pairs = [(f"b{n.partner}", f"a{i}") for i, n in enumerate(diff.graph.after) if n.notes]
    assert len(pairs) == 6
    for before, after in pairs:
        assert boxes[before][0] < boxes[after][0]
        assert boxes[before][1] == pytest.approx(boxes[after][1], abs=1)


def test_each_call_of_a_fused_function_is_a_cluster():
    texts = drawn(diff_of(residual_network(3), residual_network(3, fused=True)))
    assert texts.count("fused_conv2d_relu_add") == 3


def test_repeated_changes_are_grouped_and_the_rest_is_folded():
    diff = diff_of(residual_network(200), residual_network(200, nhwc=True))
    texts = drawn(diff)
    assert {"~ conv2d  ×200", "+ transpose  ×200"} <= set(texts)
    assert any(text.startswith("… 7") for text in texts)
    assert len(texts) < 200


def test_the_first_wrong_tensor_is_never_folded_away():
    diff = diff_of(residual_network(200), residual_network(200, nhwc=True))
    after = list(diff.graph.after)
    after[504] = replace(after[504], is_first_wrong=True, error=0.25)
    texts = drawn(replace(diff, graph=replace(diff.graph, after=tuple(after))))
    assert {"first wrong tensor", f"{after[504].name}  Δ 0.25"} <= set(texts)


def test_unchanged_regions_fold_unless_all_is_asked_for():
    diff = diff_of(chain(*["relu"] * 60), chain(*["relu"] * 40, "exp", *["relu"] * 20))
    assert [text for text in drawn(diff) if "kept" in text] == ["39 kept", "19 kept"] * 2
    assert drawn(diff, full=True).count("relu") == 120


def test_names_stay_text_in_every_part_of_a_picture():
    sketch = Sketch()
    last = sketch.input(name="\x1b[31m\u202e\ud800")
    for call, name in enumerate(AWKWARD_NAMES):
        last = sketch.op("relu", last, name=name, group=name, call=call)
    texts = drawn(diff_of(chain("exp"), sketch.graph(), AWKWARD_NAMES[0]))
    assert texts[0].startswith(AWKWARD_NAMES[0])
    assert texts.count("\\x1b[31m\\u202e\\ud800") == 1
    for name in AWKWARD_NAMES:
        assert texts.count(name) == (2 if len(name) <= 28 else 1), name
    assert "<script" not in Path("diff.svg").read_text()


def test_names_stay_text_in_the_terminal():
    name = "[bold]<b>模型\x1b[2J"
    publish(report_of(replace(kernel_diff(name), pass_name=name)), RunFolder.create(Path("run")))
    output = diff_command("run").output + diff_command("run", "-o", "a.dot").output
    assert output.count("[bold]<b>模型\\x1b[2J") == 5
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("file", "start"), [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.dot", b"digraph")]
)
@pytest.mark.parametrize("choice", [(), ("--step", 1), ("--pass", "ConvertLayout")])
def test_the_command_writes_the_format_that_the_name_asks_for(run, file, start, choice):
    result = diff_command(run, *choice, "-o", file)
    assert result.output.startswith(
        "Simplify (step 1)" if 1 in choice else "ConvertLayout (step 2)"
    )
    assert Path(file).read_bytes().startswith(start)


def test_drawing_a_saved_run_needs_neither_tvm_nor_a_system_dot(run):
    code = "import sys; sys.modules['tvm'] = None; from relaywatch.cli import main; main()"
    command = [sys.executable, "-c", code, "diff", str(run), "-o", "a.svg"]
    done = subprocess.run(command, env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Before" in svg_texts("a.svg")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--step", 9), r"no step 9\. These have diffs: Simplify \(1\), ConvertLayout \(2\)"),
        (("--pass", "Nope"), "no pass 'Nope'"),
        (("--step", 0), r"input \(step 0\) changed nothing"),
        (("--step", 1, "--pass", "Simplify"), "not both"),
        (("-o", "a.pdf"), r"End it in \.svg"),
        (("-o", "missing/a.dot"), "Cannot write"),
    ],
)
def test_bad_usage_is_explained(run, arguments, message):
    with pytest.raises(UsageError, match=message):
        diff_command(run, *arguments)


@pytest.mark.parametrize(
    "damage",
    [
        {"inputs": [99]},
        {"partner": -1},
        {"state": "<b>"},
        {"kind": "?"},
        {"error": float("nan")},
        None,
    ],
)
def test_a_damaged_diff_is_refused_and_the_verdict_still_opens(damage):
    publish(report_of(diff_of(chain("exp"), chain("cos"))), RunFolder.create(Path("run")))
    file = Path("run/diffs/step-1.json")
    saved = json.loads(file.read_text())
    saved["graph"]["after"][1].update(damage or {})
    file.write_text(json.dumps(saved) if damage else "{")
    report = open_run("run")
    assert "drift: Pass" in report._repr_html_()
    with pytest.raises(UsageError, match=r"step-1\.json"):
        report.diff()


def test_a_page_that_cannot_be_made_does_not_cost_the_verdict():
    unprintable = replace(kernel_diff(), texts=(object(),))
    publish(report_of(unprintable), RunFolder.create(Path("run")))
    report = open_run("run")
    assert report.verdict == "drift"
    assert "report.html could not be made" in report.warnings[0]


def test_a_picture_that_fails_does_not_take_the_others_with_it():
    pictures = render(["digraph { a }", "digraph {", "digraph { b }"], "svg", 60)
    assert [picture is not None for picture in pictures] == [True, False, True]


def test_pictures_that_were_finished_before_the_deadline_are_kept():
    edges = " ".join(f"n{a} -> n{b}" for a in range(200) for b in range(a))
    pictures = render(["digraph { a }", f"digraph {{ {edges} }}", "digraph { b }"], "svg", 5)
    assert [picture is not None for picture in pictures] == [True, False, False]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("layout: NCHW → NHWC", Note(Aspect.LAYOUT, "NCHW → NHWC")),
        ("was: a parameter", Note(Aspect.REPLACED, "a parameter")),
        ("fused: into a: b", Note(Aspect.FUSED, "into a: b")),
        ("argument 1: 0 → 1", Note(Aspect.ATTRIBUTE, "0 → 1", "argument 1")),
        ("attribute: 0 → 1", Note(Aspect.ATTRIBUTE, "0 → 1", "attribute")),
    ],
)
def test_a_saved_note_and_its_typed_form_give_each_other(text, note):
    assert (Note.parse(text), str(note)) == (note, text)


def test_diffs_display_themselves_in_a_notebook(run):
    report = open_run(run)
    assert "<svg" in report.diff("ConvertLayout")._repr_html_()
    assert "+    A[i] = &lt;b&gt;" in kernel_diff("<b>")._repr_html_()
