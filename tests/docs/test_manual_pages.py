"""The manual's links work, and its reference pages cover the public interface."""

import re
from pathlib import Path

import pytest
from example_kit import Example, run_example
from manual_kit import (
    DOCS,
    PAGES,
    ROOT,
    broken_links,
    code_blocks,
    code_spans,
    name_of,
    prose,
    sections,
)
from released.interface_kit import command_interface, plugin_interface, python_interface

from relaywatch import FindingKind, SkipCode, StepKind, Verdict, WarningCode

API, CLI = DOCS / "api.md", DOCS / "cli.md"
PYTHON, COMMANDS = python_interface(), command_interface()


def flags_in(text):
    return set(re.findall(r"(?<![\w=-])(?:--[a-z][a-z-]*|-[a-z]\b)", " ".join(code_spans(text))))


def first_cells(text):
    """The code in the first cell of each table row that goes on to explain it."""
    return set(re.findall(r"^\| `([^`]+)` \| \S.* \|$", text, re.MULTILINE))


def members_of(facts):
    """The fields, arguments, methods, properties and enum values of a public name."""
    if isinstance(facts, list):
        facts = {"__init__": facts}
    arguments = [each.split() for each in facts.get("__init__", ())]
    fields = {name for name, kind, *_ in arguments if not kind.startswith("VAR_")}
    methods = {name for name in facts if name[0] != "_" and name not in ("bases", "values")}
    return fields | methods | set(facts.get("values", {}).values())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_anchor_counts_as_broken():
    page = Path("page.md")
    page.write_text("# A `b`?\n[1](#a-b) [2](#c) [3](page.md#a-b) [4](gone.md) `[5](code)`\n")
    assert broken_links(page) == ["#c", "gone.md"]


@pytest.mark.parametrize("name", PYTHON)
def test_the_api_page_has_every_public_name_and_its_members(name):
    spans = code_spans(sections(API)[name])
    calls = (re.findall(r"\w+", span) for span in spans if "(" in span)
    assert members_of(PYTHON[name]) - set(spans).union(*calls) == set()


@pytest.mark.parametrize("causes", [StepKind, FindingKind, SkipCode, WarningCode])
def test_the_api_page_explains_exactly_the_causes_that_exist(causes):
    assert first_cells(sections(API)[causes.__name__]) == {cause.value for cause in causes}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_cli_page_has_every_command_and_its_flags(command):
    flags = {name for name in COMMANDS[command] if name.startswith("-")}
    assert flags - flags_in(sections(CLI)[f"relaywatch {command}"]) == set()


def test_the_cli_page_has_no_flag_that_does_not_exist():
    assert flags_in(prose(CLI)) - {"-h", "--help"}.union(*COMMANDS.values()) == set()


def test_the_cli_page_has_each_verdicts_exit_code():
    rows = dict(re.findall(r"^\| (\d+) \| (.*) \|$", sections(CLI)["Exit codes"], re.MULTILINE))
    assert [v for v in Verdict if v not in code_spans(rows[str(v.exit_code)])] == []


def test_the_cli_page_has_every_environment_variable_of_ours():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "relaywatch").rglob("*.py"))
    listed = first_cells(sections(CLI)["Environment variables"])
    ours = {name for name in listed if name.startswith("RELAYWATCH_")}
    assert ours == set(re.findall(r'"(RELAYWATCH_[A-Z_]+)"', source))


def test_the_pytest_page_has_every_option_of_the_plugin():
    assert set(plugin_interface()) - flags_in(prose(DOCS / "pytest.md")) == set()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_python_block_has_a_label_that_would_keep_it_from_being_run(page):
    labels = {language for language, _, _ in code_blocks(page)}
    assert {label for label in labels if "py" in label.lower()} <= {"python"}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 + 1  # 3", "gives 2, not 3"),
        ("1 + 1  # a remark", "checks nothing"),
        ("two = 1 + 1  # 2", "top-level expression"),
    ],
)
def test_an_example_fails_if_its_result_is_wrong_or_unchecked(code, message):
    with pytest.raises(AssertionError, match=message):
        run_example(Example(Path("page.md"), 1, code), {})
