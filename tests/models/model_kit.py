"""Calling `relaywatch check` in this process, and finding the frameworks."""

import importlib
import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
import tvm  # noqa: F401 (with TVM loaded, the command does not fork)

from relaywatch.cli import main

FAULTS = Path(__file__).with_name("planted_faults.py")
IS_RELAY = find_spec("tvm.relay") is not None


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def report(self):
        assert self.code != 2, self.err
        return json.loads(self.out)

    @property
    def blame(self):
        culprit = self.report["culprit"]
        return self.report["verdict"], culprit and culprit["pass"]

    @property
    def statuses(self):
        steps = self.report["steps"]
        return {step["pass"]: step["status"] for step in steps if step["status"] != "unchanged"}


def cli(*arguments):
    out, err, argv = io.StringIO(), io.StringIO(), sys.argv
    sys.argv = ["relaywatch", *map(str, arguments)]
    try:
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
            main()
    finally:
        sys.argv = argv
    return Result(ending.value.code, out.getvalue(), err.getvalue())


def check(model, *options):
    return cli("check", model, "--json", "--jobs", "1", "--out", "run", *options)


def quick_check(model, *options):
    """For tests about the import, which need not run every snapshot."""
    return check(model, "--mode", "bisect", *options)


def assert_matches_its_framework(result):
    assert (result.code, result.blame) == (0, ("clean", None)), result.err
    assert result.statuses["input"] in ("exact", "rounding")


def refusal(model, *options):
    result = check(model, *options)
    assert result.code == 2, result.err
    assert result.out == ""
    message = result.err[result.err.index("error: ") :]
    assert len(message.splitlines()) == 1 and len(message) < 700, message
    return message


def framework(name):
    if find_spec(name) is None:
        if os.environ.get("RELAYWATCH_REQUIRE_ALL") == "1":
            pytest.fail(f"{name} is not installed, and RELAYWATCH_REQUIRE_ALL=1")
        pytest.skip(f"{name} is not installed")
    return importlib.import_module(name)
