"""Ctrl-C, SIGTERM, errors and deaths: the process ends as it would, and the report says how."""

import gc
import json
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import tvm
from support.either_ir import adding, build, ones, python_pass, small
from support.watching import run_script, script_command, script_environment, watched
from tvm.ir.transform import PassContext, Sequential

from relaywatch import RelayWatch, open_run, options
from relaywatch.intercept.everywhere import Everywhere
from relaywatch.runfolder.folder import RunFolder
from relaywatch.runfolder.journal import read_journal, read_recording
from relaywatch.watch.session import Session

PRELUDE = """
import ctypes, os, signal, sys, tvm
from support.either_ir import *
from support.watching import watched
harmless = python_pass("Harmless")
def terminate(*_):
    os.kill(os.getpid(), signal.SIGTERM)
"""
INTERRUPTED = ("inconclusive", "interrupted", None)


@pytest.fixture(autouse=True)
def _with_the_usual_handlers():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    yield
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_DFL


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def outcome(report):
    return report.verdict, report.reason_code, report.culprit


def interrupted(action, stop=KeyboardInterrupt, **arguments):
    """The report on a block that must end in `stop`, though it catches every other exception."""
    watch, module = RelayWatch(**arguments), small()
    with pytest.raises(stop), PassContext(instruments=[watch]):
        with suppress(Exception):
            action(module)
        if "reference" not in arguments:
            pytest.fail("the script went on")
    return watch.report


def in_a_finalizer(_):
    weakref.finalize(type("Garbage", (), {})(), ctrl_c)


def test_ctrl_c_in_a_python_pass_is_a_keyboard_interrupt():
    assert outcome(interrupted(Sequential([python_pass("Slow", ctrl_c)]))) == INTERRUPTED


def test_ctrl_c_in_a_finalizer_stops_the_compile_or_the_script():
    ran = []
    passes = Sequential([python_pass("Slow", in_a_finalizer), python_pass("Next", ran.append)])
    assert (outcome(interrupted(passes)), ran) == (INTERRUPTED, [])
    assert outcome(interrupted(lambda _: (in_a_finalizer(_), time.sleep(60)))) == INTERRUPTED


def build_with_ctrl_c(is_the_place):
    """Presses Ctrl-C on entering the first Python frame that `is_the_place`."""

    def press_once(frame, event, _):
        if event == "call" and is_the_place(frame):
            sys.setprofile(None)
            ctrl_c()

    def compile_module(module):
        sys.setprofile(press_once)
        build(module)

    return outcome(interrupted(compile_module))


@pytest.mark.parametrize("function", ["write_weight", "recipe", "_write", "run_after_pass"])
def test_ctrl_c_in_a_hook_stops_a_build(function):
    assert build_with_ctrl_c(lambda frame: frame.f_code.co_name == function) == INTERRUPTED


def test_ctrl_c_while_tvm_defines_an_operator_in_python_stops_a_build():
    def is_in_topi(frame):
        return frame.f_globals.get("__name__", "").startswith("tvm.topi.")

    assert build_with_ctrl_c(is_in_topi) == INTERRUPTED


def test_ctrl_c_in_the_check_is_raised_even_if_something_there_catches_it():
    def reference(x):
        with suppress(KeyboardInterrupt):
            ctrl_c()
        return x

    assert outcome(interrupted(python_pass("Harmless"), reference=reference)) == INTERRUPTED


def test_ctrl_c_while_the_report_is_written_is_raised_once_it_is_whole():
    def press_once(frame, event, _):
        if event == "call" and frame.f_code.co_name == "render_page":
            sys.setprofile(None)
            ctrl_c()

    with pytest.raises(KeyboardInterrupt), PassContext(instruments=[RelayWatch(out="run")]):
        python_pass("Harmless")(small())
        sys.setprofile(press_once)
    assert open_run("run").verdict == "clean" and Path("run/report.html").exists()


def test_a_pass_may_catch_ctrl_c_and_go_on():
    def tune(_):
        with suppress(KeyboardInterrupt):
            ctrl_c()

    report = watched(Sequential([python_pass("Tune", tune), python_pass("Next")]), small())
    assert (report.verdict, report.steps[-1].pass_name) == ("clean", "Next")


def test_a_script_may_catch_ctrl_c_and_go_on_and_the_pass_is_not_blamed():
    def compile_module(module):
        with pytest.raises(KeyboardInterrupt):
            python_pass("Slow", ctrl_c)(module)
        python_pass("Next")(module)

    report = watched(compile_module, small())
    assert (report.culprit, report.steps[-1].pass_name) == (None, "Next")
    assert read_recording(RunFolder(report.folder)).stray_error == "Slow was interrupted"


def test_the_users_own_handler_of_sigterm_keeps_working(capsys):
    terminated, calls = python_pass("Slow", lambda _: signal.raise_signal(signal.SIGTERM)), []
    signal.signal(signal.SIGTERM, lambda *_: calls.append("called"))
    assert (watched(terminated, small()).verdict, calls) == ("clean", ["called"])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
    assert outcome(interrupted(terminated, SystemExit)) == INTERRUPTED
    assert "interrupted by a signal" in capsys.readouterr().err
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def test_a_handler_that_is_installed_inside_the_block_stays_after_it():
    calls = []
    watched(signal.signal, signal.SIGTERM, lambda *_: calls.append("called"))
    signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert calls == ["called"]


def ended(command):
    """The exit code and standard error, once all that the command started has ended."""
    environment = {**script_environment(), "MARK": str(Path.cwd())}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    processes = psutil.process_iter(["environ"])
    ours = [p for p in processes if (p.info["environ"] or {}).get("MARK") == str(Path.cwd())]
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
    return done.returncode, done.stderr


def under_run(code):
    script = script_command(PRELUDE + code)[1]
    return [sys.executable, "-m", "relaywatch", "run", "--out", "run", "--jobs", "1", script]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_command",
    [
        lambda: script_command(
            PRELUDE + "watched(python_pass('Slow', terminate), small(), out='run')"
        ),
        lambda: script_command(
            PRELUDE + "watched(harmless, small(), out='run', reference=terminate)"
        ),
        lambda: under_run("python_pass('Slow', terminate)(small())"),
    ],
    ids=["in a pass", "in the check", "under run"],
)
def test_sigterm_ends_the_process_and_leaves_a_line_and_a_report(make_command):
    code, printed = ended(make_command())
    assert (code, outcome(open_run("run"))) == (-signal.SIGTERM, INTERRUPTED)
    assert printed.count("RelayWatch: inconclusive, interrupted by SIGTERM") == 1


@pytest.mark.slow
def test_a_death_after_the_compile_is_not_called_an_unfinished_compile():
    code, _ = ended(under_run("build(small()); signal.raise_signal(signal.SIGFPE)"))
    report = open_run("run")
    assert (code, report.verdict, report.warning_codes) == (136, "clean", ("script failed",))
    assert "outside any compile: the process died of SIGFPE" in report.warnings[0]


def recording_of(script):
    """What is journalled of a function that is watched as `relaywatch run` watches a script."""
    module, session = small(), Session(options.parse(out="run"))
    with Everywhere(lambda: session).listening():
        try:
            python_pass("Harmless")(module)
            script(module)
        except BaseException:
            session.finish()
        else:
            session.finish()
    recording = read_recording(RunFolder(Path("run")))
    return recording.stray_error, recording.script_error


def fail(*_):
    raise ValueError("no")


def test_only_an_error_that_comes_out_of_a_compile_may_have_cut_it_short():
    def in_a_context(_):
        with PassContext():
            fail()

    def in_a_build_and_caught(_):
        with suppress(Exception):
            build(None)

    assert recording_of(fail) == (None, "ValueError: no")
    assert recording_of(lambda _: sys.exit(7)) == (None, "SystemExit: 7")
    assert recording_of(python_pass("Raises", fail)) == (None, None)
    assert recording_of(in_a_context) == ("ValueError: no", None)
    stray_error, script_error = recording_of(in_a_build_and_caught)
    assert (stray_error is None, script_error) == (False, None)


def test_the_journal_says_at_each_moment_whether_a_death_would_cut_a_compile_short():
    gc.collect()  # an earlier test's watch keeps `tvm.build` patched until it is collected
    seen, usual = [], tvm.build

    def look(_=None):
        seen.append(read_journal(RunFolder(Path("run"))).is_compiling)

    def script(module):
        look()
        with PassContext():
            look()
        python_pass("Looks", look)(module)
        look()

    recording_of(script)
    assert (seen, tvm.build) == ([False, True, True, False], usual)


@pytest.mark.slow
def test_a_recording_that_stopped_is_not_clean_when_another_process_checks_it():
    run_script(
        PRELUDE
        + """
def compile_module(module):
    harmless(module)
    sys.modules["relaywatch.record.recorder"].Recorder.before_pass = None  # a bug of our own
    python_pass("Unseen")(module)
    os._exit(0)
watched(compile_module, small(), out="run")
"""
    )
    assert outcome(open_run("run")) == ("inconclusive", "not recorded", None)


def test_a_journal_that_could_not_be_written_in_full_says_so():
    def compile_module():
        python_pass("Harmless")(small())
        Path("run/weights").rename("moved")
        Path("run/weights").touch()
        python_pass("Unsaved")(adding(ones(400)))

    assert watched(compile_module, out="run").verdict == "clean"
    events = map(json.loads, Path("run/journal.jsonl").read_text().splitlines())
    assert [event["event"] for event in events] == ["relaywatch", "stopped"]
    assert "could not be written" in read_recording(RunFolder(Path("run"))).recorder_error


def test_a_thread_still_runs_when_two_watches_listen_everywhere():
    ran = []
    with Everywhere(lambda: None).listening(), Everywhere(lambda: None).listening():
        thread = threading.Thread(target=ran.append, args=[True])
        thread.start()
        thread.join()
    assert ran == [True]
