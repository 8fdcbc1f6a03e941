"""`relaywatch run`. Each test starts Python and TVM afresh, so each covers several promises."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.either_ir import IS_RELAY
from support.watching import TESTS, run_cli

pytestmark = pytest.mark.slow

KIT = """
import sys
from importlib.util import find_spec

import tvm

def model(operator="tanh"):
    if find_spec("tvm.relay"):
        from tvm import relay
        x = relay.var("x", shape=(2, 3))
        return tvm.IRModule.from_expr(getattr(relay, operator)(x))
    from tvm import relax
    x, builder = relax.Var("x", relax.TensorType((2, 3), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(getattr(relax.op, operator)(x)))
    return builder.get()

def a_pass(name, action=lambda module: model("sigmoid")):
    return tvm.transform.module_pass(lambda module, _: action(module), opt_level=0, name=name)

harmless = a_pass("Harmless", lambda module: module)
"""


def write(code, name="script.py"):
    Path(name).with_name("kit.py").write_text(KIT)
    Path(name).write_text("from kit import *\n" + textwrap.dedent(code))


def run(*arguments):
    return run_cli("run", "--out", "run", "--jobs", "1", *arguments)


def saved_report():
    return json.loads(Path("run/report.json").read_text())


def steps_that_are(status):
    return [step["pass"] for step in saved_report()["steps"] if step["status"] == status]


def test_passes_are_heard_in_every_context_and_thread_and_the_scripts_instruments_are_kept():
    write("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from tvm.ir.transform import PassContext

        heard = []

        @tvm.ir.instrument.pass_instrument
        class Mine:
            def run_after_pass(self, module, info):
                heard.append(info.name)

        a_pass("OutsideAnyContext")(model())
        with PassContext(opt_level=3, instruments=[Mine()]):
            a_pass("InItsOwnContext")(model())
            with PassContext(instruments=PassContext.current().instruments):
                a_pass("InACopiedContext")(model())
        PassContext.current().override_instruments([])
        a_pass("AfterAnOverride")(model())
        executor = ThreadPoolExecutor()  # never shut down
        executor.submit(a_pass("InAnExecutor"), model()).result()
        print(*heard)
        threading.Timer(0.2, a_pass("AfterTheLastLine"), [model()]).start()
    """)
    result = run("script.py")
    assert result.returncode == 1
    assert result.stdout == "InItsOwnContext InACopiedContext\n"
    assert steps_that_are("drift") == [
        "OutsideAnyContext",
        "InItsOwnContext",
        "InACopiedContext",
        "AfterAnOverride",
        "InAnExecutor",
        "AfterTheLastLine",
    ]


def test_a_script_keeps_its_arguments_its_folder_and_its_output():
    Path("tools").mkdir()
    write(
        """
        import os
        harmless(model())
        print(__name__, sys.argv)
        os.chdir("tools")
        """,
        "tools/script.py",
    )
    result = run("tools/script.py", "--out", "-m", "--help", "a b")
    assert result.stdout == "__main__ ['tools/script.py', '--out', '-m', '--help', 'a b']\n"
    assert (result.returncode, saved_report()["verdict"]) == (0, "clean")
    assert "clean" in result.stderr


def test_a_module_that_fails_after_a_clean_compile_keeps_its_exit_code():
    write("harmless(model()); print(sys.argv[1:]); sys.exit(7)", "tool.py")
    result = run("-m", "tool", "--seed", "x")
    assert (result.returncode, result.stdout) == (7, "['--seed', 'x']\n")
    assert saved_report()["verdict"] == "clean"


def test_an_exception_in_a_pass_is_shown_as_python_would_and_blamed():
    write("a_pass('Divides', lambda module: 1 / 0)(model())")
    result = run("script.py")
    assert result.returncode == 1
    assert result.stderr.startswith("Traceback") and "runpy" not in result.stderr
    assert "crash: Divides" in result.stderr
    assert "division by zero" in saved_report()["culprit"]["reason"]


@pytest.mark.parametrize(
    ("ending", "verdict", "culprit"),
    [
        ("a_pass('Wrong')(model()); os._exit(0)", "drift", "Wrong"),
        ("a_pass('Dies', lambda module: ctypes.string_at(0))(model())", "crash", "Dies"),
    ],
)
def test_a_script_that_dies_has_its_report_by_the_time_the_command_ends(ending, verdict, culprit):
    write(f"import ctypes, os; {ending}")
    command = [sys.executable, "-m", "relaywatch", "run", "--out", "run", "script.py"]
    assert subprocess.run(command, stderr=subprocess.DEVNULL, timeout=300).returncode == 1
    assert (saved_report()["verdict"], saved_report()["culprit"]["pass"]) == (verdict, culprit)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_a_script_still_checks_what_it_compiled(number):
    write("""
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        a_pass("Wrong")(model())
        print("serving", flush=True)
        time.sleep(300)
    """)
    command = [sys.executable, "-m", "relaywatch", "run", "--out", "run", "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"serving\n"
        os.kill(process.pid, number)
        assert process.wait(timeout=200) == 1
    assert steps_that_are("drift") == ["Wrong"]


def test_a_script_that_compiles_nothing_is_not_called_clean():
    Path("script.py").write_text("")
    assert run("script.py").returncode == 3
    assert saved_report()["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "absent.py does not exist"),
        (["-m", "absent"], "no module 'absent'"),
        (["model.onnx"], "use `relaywatch check`"),
    ],
)
def test_what_cannot_be_run_is_refused(arguments, message):
    Path("model.onnx").touch()
    result = run(*arguments)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.skipif(IS_RELAY, reason="its symbolic sizes have no names")
def test_a_size_is_given_by_its_symbol_or_found_by_the_search():
    write(f"""
        sys.path.append({str(TESTS)!r})
        from support.rare_programs import Program, np
        random = np.random.default_rng(0)
        program = Program("special case of one size wrong", random, "nothing", "nothing")
        a_pass("Special", lambda _: program.module(is_wrong=True))(program.module())
    """)
    assert run("--effort", "quick", "script.py").returncode == 0
    assert run("--effort", "quick", "--shape", "n=512", "script.py").returncode == 1
    assert "only when n = 512" in run("script.py").stderr
