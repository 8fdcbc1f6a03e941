"""Running a compile under a watch, in this process or as a user's script."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tvm

from relaywatch import RelayWatch

TESTS = Path(__file__).parents[1]


def watched(compile_module, *arguments, config=None, effort="quick", **options):
    """The report on `compile_module(*arguments)`. Most tests have no need of the search."""
    watch = RelayWatch(effort=effort, **options)
    with tvm.transform.PassContext(opt_level=3, config=config, instruments=[watch]):
        compile_module(*arguments)
    return watch.report


def blame(report):
    return report.verdict, report.culprit and report.culprit.pass_name


def statuses(report):
    """Of the steps that changed a module, by pass name."""
    return {step.pass_name: step.status for step in report.steps if step.status != "unchanged"}


def script_command(code):
    Path("script.py").write_text(textwrap.dedent(code))
    return [sys.executable, "script.py"]


def script_environment():
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [TESTS, TESTS.parent]))}


def run_script(code):
    """Returns once the script, and whatever reports on it afterwards, has ended."""
    command, environment = script_command(code), script_environment()
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def run_cli(*arguments):
    command = [sys.executable, "-m", "relaywatch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)
