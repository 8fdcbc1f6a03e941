"""Runs the manual's Python blocks, each in its own namespace and in the current folder.

A block must give something to check, and all that it gives is checked:

- An expression with a literal as its comment, such as `report.verdict  # "drift"`, must equal it.
- A run folder that it writes must have executed a step, and be `clean` unless the block states
  its results in that way or with `assert`.
- If it defines `test_` functions, it is run by pytest, and they must all pass.
"""

import ast
import io
import subprocess
import sys
import tokenize
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from manual_kit import PAGES, code_blocks, name_of
from models.model_kit import framework

from relaywatch import Status, Verdict, open_run

_FRAMEWORKS = {"keras", "onnx", "onnxruntime", "tensorflow", "tflite"}


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    code: str

    @property
    def source(self):
        """The code at its own line numbers, so that a traceback points into the page."""
        return "\n" * (self.line - 1) + self.code

    @property
    def names(self):
        """The variables that it uses, and every part of the names that it imports."""
        found = set()
        for node in ast.walk(ast.parse(self.source, str(self.page))):
            if isinstance(node, ast.Name):
                found.add(node.id)
            elif isinstance(node, ast.alias):
                found.update(node.name.split("."))
            elif isinstance(node, ast.ImportFrom):
                found.update((node.module or "").split("."))
        return found


def examples_in(page):
    blocks = code_blocks(page)
    return [Example(page, line, code) for language, line, code in blocks if language == "python"]


def examples(*, for_relay):
    """Return pytest parameters for the blocks that use `relay`, or for all the others."""
    return [
        pytest.param(
            example,
            id=f"{name_of(page)}:{example.line}",
            marks=[pytest.mark.frameworks] if example.names & _FRAMEWORKS else [],
        )
        for page in PAGES
        for example in examples_in(page)
        if ("relay" in example.names) == for_relay
    ]


def run_example(example, namespace):
    """Run a block with these names already defined, and check its results."""
    for name in sorted(example.names & _FRAMEWORKS):
        framework(name)
    statements = ast.parse(example.source).body
    tests = [s for s in statements if isinstance(s, ast.FunctionDef) and s.name.startswith("test_")]
    if tests:
        _run_with_pytest(example, len(tests))
        return
    earlier = _saved_reports()
    stated = _execute(example, statements, {"__name__": "__main__", **namespace})
    reports = [open_run(file) for file, _ in _saved_reports() - earlier]
    assert stated or reports, "The block checks nothing. State a result, as in `x  # 1`."
    for report in reports:
        assert any(s.status not in (Status.UNCHANGED, Status.SKIPPED) for s in report.steps)
        assert stated or report.verdict is Verdict.CLEAN, report.culprit or report.reason


def _saved_reports():
    return {(file, file.stat().st_mtime_ns) for file in Path.cwd().rglob("report.json")}


def _execute(example, statements, namespace):
    """Run the statements in order, and return how many results they stated."""
    literals, file, stated = _literal_comments(example.source), str(example.page), 0
    for statement in statements:
        if isinstance(statement, ast.Expr) and statement.end_lineno in literals:
            value = eval(compile(ast.Expression(statement.value), file, "eval"), namespace)
            expected = literals.pop(statement.end_lineno)
            assert value == expected, f"line {statement.lineno} gives {value!r}, not {expected!r}"
            stated += 1
        else:
            exec(compile(ast.Module([statement], []), file, "exec"), namespace)
            stated += isinstance(statement, ast.Assert)
    assert not literals, f"Only a top-level expression can state a result: lines {list(literals)}"
    return stated


def _literal_comments(source):
    """Return the value of each comment that is a Python literal, by its line."""
    literals = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            with suppress(SyntaxError, ValueError):
                literals[token.start[0]] = ast.literal_eval(token.string[1:].strip())
    return literals


def _run_with_pytest(example, count):
    Path("test_example.py").write_text(example.source)
    command = [sys.executable, "-m", "pytest", "-q", "test_example.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{count} passed" in done.stdout, done.stdout
