"""TVM 0.20 to 0.25 get one refusal, whichever way RelayWatch is started.

These tests run as they are on such a TVM. On a supported one, each process first removes from it
what those versions lack.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow  # each test imports TVM in a new process

CAUSE = "is not supported: it has no Relay, and its Relax predates the 0.26 release."
REMEDY = "For Relay, use TVM 0.8 to 0.19. For Relax, run: pip install 'apache-tvm>=0.26,<0.28'"
REMOVE_BOTH_IRS = """
import sys, tvm
sys.modules["tvm.relay"] = None
if hasattr(tvm, "tirx"):
    vars(tvm.tirx).pop("BufferType", None)
"""


def run_python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path("site").absolute())}
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def assert_refused_once(done):
    output = " ".join((done.stdout + done.stderr).split())
    assert output.count(f"{CAUSE} {REMEDY}") == 1
    assert "AttributeError" not in output


@pytest.fixture
def between_relay_and_relax():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(REMOVE_BOTH_IRS)
    Path("script.py").write_text("print('the script ran')")


@pytest.mark.parametrize(
    ("command", "code"),
    [("doctor", 1), ("demo", 2), ("run script.py", 2), ("check script.py", 2)],
)
def test_a_command_gives_the_cause_and_the_remedy(between_relay_and_relax, command, code):
    done = run_python("-m", "relaywatch", *command.split())
    assert_refused_once(done)
    assert done.returncode == code
    assert "Traceback" not in done.stderr
    assert "✓" not in done.stdout and "the script ran" not in done.stdout


def test_the_instrument_cannot_be_imported(between_relay_and_relax):
    done = run_python("-c", "from relaywatch import RelayWatch")
    assert_refused_once(done)
    assert "UnsupportedTVMError" in done.stderr


def install_wheel_that_does_not_import(version):
    for folder in ("site/tvm", f"site/apache_tvm-{version}.dist-info"):
        Path(folder).mkdir(parents=True)
    Path("site/tvm/__init__.py").write_text("raise OSError('undefined symbol')")
    metadata = f"Metadata-Version: 2.1\nName: apache-tvm\nVersion: {version}\n"
    Path(f"site/apache_tvm-{version}.dist-info/METADATA").write_text(metadata)


def test_such_a_wheel_is_refused_even_if_it_does_not_import():
    install_wheel_that_does_not_import("0.25.0")
    assert_refused_once(run_python("-m", "relaywatch", "demo"))


def test_a_supported_wheel_that_does_not_import_is_sent_to_doctor_which_has_the_remedy():
    install_wheel_that_does_not_import("0.27.0")
    cause = "TVM is installed but does not import (OSError: undefined symbol)."
    demo, doctor = (run_python("-m", "relaywatch", name) for name in ("demo", "doctor"))
    assert f"{cause} Run `relaywatch doctor`." in demo.stderr
    first, second = map(str.strip, doctor.stdout.splitlines())
    assert first.endswith(cause)
    assert second.startswith("Install a supported one: pip install")
