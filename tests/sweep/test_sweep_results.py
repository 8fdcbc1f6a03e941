"""Readings, bugs, baselines and exports, on made-up results."""

import io
import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.watching import TESTS
from sweep_kit import GRID, made_up

from relaywatch import UsageError
from relaywatch.sweep.output import exports, failure_pattern
from relaywatch.sweep.output.matrix import matrix
from relaywatch.sweep.output.summary import print_summary
from relaywatch.sweep.plan.axes import Setting, parse_settings, varying
from relaywatch.sweep.results.baseline import compare
from relaywatch.sweep.results.bugs import bugs_of
from relaywatch.sweep.results.folder import open_sweep
from relaywatch.sweep.results.runs import RunVerdict, SweepRun, require_each_checked
from relaywatch.sweep.run.outcome import with_result
from relaywatch.sweep.run.task import CheckResult

ONE = [Setting()]
WIDE = parse_settings(
    target=["llvm,llvm -mcpu=skylake"], layout=["none,NHWC"], batch=["1,16,128"], seed=["0-2"]
)


def printed(sweep):
    print_summary(sweep, Path("out"), text := io.StringIO())
    return text.getvalue()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda s: False, "clean"),
        (lambda s: "P", "wrong at every setting"),
        (
            lambda s: s.batch > 1 and s.opt_level == 3 and "P",
            "wrong only at batch ≥ 2 with level 3",
        ),
        (lambda s: s.opt_level < 3 and "P", "wrong only at level ≤ 2"),
        (lambda s: s.batch != 2 and "P", "wrong only at batch 1 or 8"),
        (
            lambda s: (s.batch == 8 or s.opt_level == 3) and "P",
            "wrong only at level 3, and at batch 8",
        ),
        (
            lambda s: RunVerdict.ERROR if s.batch == 8 else s.batch == 2 and "P",
            "wrong only at batch 2 (3 could not run)",
        ),
        (
            lambda s: "P" if s.batch == 8 else RunVerdict.INCONCLUSIVE,
            "wrong at every setting that was checked (6 inconclusive)",
        ),
        (
            lambda s: s.batch == 8 and RunVerdict.INCONCLUSIVE,
            "clean where it was checked (3 inconclusive)",
        ),
    ],
)
def test_a_row_is_read_in_plain_words(rule, words):
    assert failure_pattern.read_row(made_up(m=rule).runs) == words


def test_layouts_targets_and_seeds_are_read_too():
    def rule(s):
        return s.layout and "skylake" in s.target and s.seed > 0 and "P"

    assert failure_pattern.read_row(made_up(WIDE, m=rule).runs) == (
        "wrong only at target llvm -mcpu=skylake with layout NHWC and seed 1 or 2"
    )
    scattered = made_up(WIDE, m=lambda s: WIDE.index(s) % 5 == 0 and "P")
    assert (
        failure_pattern.read_row(scattered.runs)
        == "wrong at 8 of 36 settings, in no simple pattern"
    )


@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from("wr?"), min_size=7, max_size=7))
def test_a_reading_covers_every_wrong_setting_and_no_clean_one(others):
    for marks in (["w", *others, "r"], [*others[:4], "r", "w", *others[4:]]):
        wrong, right = ([s for s, m in zip(GRID, marks, strict=True) if m == k] for k in "wr")
        boxes = failure_pattern._cover(wrong, right, varying([*wrong, *right]))
        if boxes is not None:
            covered = {s for box in boxes for s in failure_pattern._inside(box, wrong + right)}
            assert covered == set(wrong)
        assert failure_pattern.where(wrong, right, 9)


def test_one_bug_in_forty_models_is_one_bug():
    zoo = {f"m{n}": lambda s: s.batch > 1 and "Fold" for n in range(40)}
    sweep = made_up(**zoo, other=lambda s: s.opt_level == 3 and "Fuse")
    assert [(str(bug.cause), len(bug.models), bug.where) for bug in bugs_of(sweep)] == [
        ("Fold on add", 40, "only at batch ≥ 2"),
        ("Fuse on add", 1, "only at level 3"),
    ]
    assert "2 bugs: 243 of 369 runs wrong, in 41 of 41 models" in printed(sweep)
    assert "240 runs of m0, m1, m2, m3 and 36 more" in printed(sweep)


def test_a_bug_that_models_show_at_different_settings_says_so():
    sweep = made_up(a=lambda s: s.batch > 1 and "P", b=lambda s: s.batch > 2 and "P")
    assert bugs_of(sweep)[0].where == "only at batch ≥ 2, though not in each model"


@pytest.mark.parametrize(
    ("outcomes", "code"),
    [
        ([RunVerdict.CLEAN, RunVerdict.INAPPLICABLE], 0),
        ([RunVerdict.CLEAN, RunVerdict.INCONCLUSIVE], 3),
        ([RunVerdict.INCONCLUSIVE, RunVerdict.ERROR], 2),
        ([RunVerdict.ERROR, RunVerdict.CRASH], 1),
        ([RunVerdict.INAPPLICABLE, RunVerdict.INAPPLICABLE], 2),
    ],
)
def test_the_exit_code_is_that_of_the_worst_run(outcomes, code):
    sweep = made_up(GRID[:2], m=lambda s: outcomes[GRID.index(s)])
    assert replace(sweep, runs=require_each_checked(sweep.runs)).verdict.exit_code == code


@pytest.mark.parametrize(
    ("before", "now", "change", "code"),
    [
        (False, "P", "newly broken", 1),
        ("P", "P", "known", 0),
        ("P", "Q", "newly broken", 1),
        ("P", "P+Q", "newly broken", 1),
        ("P", False, "newly fixed", 0),
        ("P", RunVerdict.INCONCLUSIVE, "newly unchecked", 3),
        (False, RunVerdict.ERROR, "newly unchecked", 2),
        (RunVerdict.ERROR, RunVerdict.ERROR, "known", 0),
        (RunVerdict.ERROR, "P", "newly broken", 1),
    ],
)
def test_against_a_baseline_only_the_new_fails(before, now, change, code):
    Path("old.json").write_text(exports.as_json(made_up(ONE, m=lambda s: before)))
    sweep = compare(made_up(ONE, m=lambda s: now), open_sweep(Path("old.json")), "old")
    assert (sweep.runs[0].change, sweep.verdict.exit_code) == (change, code)
    assert f"\n  {change}   " in printed(sweep)
    root = ElementTree.fromstring(exports.as_junit(sweep))
    assert int(root.get("failures")) + int(root.get("errors")) == (code != 0)


def test_a_model_that_has_left_is_mentioned_and_one_that_has_come_can_fail():
    sweep = compare(made_up(ONE, new=lambda s: "P"), made_up(ONE, gone=lambda s: "P"), "old")
    assert sweep.verdict.exit_code == 1
    assert "This sweep lacks 1 run of gone" in printed(sweep)
    assert "fixed" not in printed(sweep)


def test_a_baseline_of_format_1_opens():
    old = open_sweep(Path(__file__).with_name("format-1.json"))
    assert [str(bug.cause) for bug in bugs_of(old)] == ["MixBatch on relax.flip"]
    assert old.runs[-1].setting == Setting(batch=2, opt_level=3)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[]", 'no "format" number'),
        ('{"format": 2}', "needs a newer RelayWatch"),
        ('{"format": 1, "verdict": "clean", "steps": []}', "lacks 'runs'"),
    ],
)
def test_what_is_not_a_sweep_is_no_baseline(content, words):
    Path("sweep.json").write_text(content)
    with pytest.raises(UsageError, match=words):
        open_sweep(Path())


def test_a_report_counts_only_if_the_check_ended_as_it_says():
    run, folder = SweepRun("m", Setting(), RunVerdict.PENDING), TESTS / "saved_runs" / "format-1"
    assert with_result(run, CheckResult(1, ""), folder, "x").verdict == "drift"
    assert with_result(run, CheckResult(-9, ""), folder, "x").verdict == "error"
    died = with_result(run, CheckResult(1, "Traceback\nMemoryError\n"), Path(), "x")
    assert (died.verdict, died.link) == ("error", "x/log.txt")
    assert "MemoryError" in died.message


def test_a_wide_matrix_is_split_to_fit():
    lines = [line.plain for line in matrix(made_up(WIDE, m=lambda s: False), 60)]
    assert max(len(line.removesuffix("   clean")) for line in lines) <= 60
    assert "".join(lines).count("✓") == len(WIDE)
    assert lines[-1].split(None, 1) == ["T2", "llvm -mcpu=skylake"]


def test_names_stay_text():
    name = '<img src=x onerror="a">[red]\x1b[2J\x00\udcff'
    targets = [Setting(target=name), Setting()]
    sweep = made_up(targets, **{name: lambda s: name if s.target else RunVerdict.ERROR})
    assert "<img" not in (page := exports.as_page(sweep))
    assert "&lt;img" in page.encode().decode()
    assert "\x1b" not in printed(sweep)
    assert "[red]" in printed(sweep)
    case = ElementTree.fromstring(exports.as_junit(sweep).encode()).find("*/testcase")
    assert case.get("classname").startswith('<img src=x onerror="a">')
    assert json.loads(exports.as_json(sweep))["runs"][0]["model"] == name
