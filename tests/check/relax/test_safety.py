"""Watching changes nothing, and leaves nothing behind."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tvm
from support import relax_faults as faults
from support.relax_networks import Weights, compile_llvm, function, tiny
from support.watching import blame, run_script, script_command, script_environment, watched
from tvm import relax
from tvm.relax import op, transform

from relaywatch import RelayWatch, UsageError, open_run

pytestmark = pytest.mark.slow

PRELUDE = """
import tvm
from support import relax_faults as faults, relax_networks as networks
from support.watching import watched
from relaywatch.ir.tir.nodes import tir
legalize = tvm.relax.transform.LegalizeOps()
spin = faults.in_kernel("tanh", "BufferStore", lambda s: tir.While(s.indices[0] < 5, s))
hang = tvm.transform.Sequential([legalize, spin])
"""


def one_kernel():
    """TVM orders several kernels by their addresses, so its own builds of those would differ."""
    weight = Weights().kernel(32, 32)
    return function({"x": (2, 32)}, lambda emit, x: op.matmul(x, weight))


def artefact(executable):
    libraries = [module.inspect_source("ll") for module in executable.mod.imports]
    return executable.as_text(), [re.sub(r'"0x[0-9a-f]+', "address", text) for text in libraries]


def test_the_built_artefact_is_the_same_with_and_without_a_watch():
    with tvm.transform.PassContext(opt_level=3):
        plain = compile_llvm(one_kernel())
    built = []
    watched(lambda module: built.append(compile_llvm(module)), one_kernel())
    assert artefact(built[0]) == artefact(plain)
    assert artefact(plain)[1]


def test_an_unguarded_script_that_has_run_parallel_kernels_is_run_once_and_prints_plainly():
    done = run_script("""
        import numpy as np, tvm
        from support.watching import watched
        from tvm import s_tir, te

        print("the script runs")
        a = te.placeholder((64,))
        b = te.compute((64,), lambda i: a[i] + 1, "b")
        schedule = s_tir.Schedule(te.create_prim_func([a, b]))
        schedule.parallel(schedule.get_loops("b")[0])
        tvm.compile(schedule.mod, "llvm")(*[tvm.runtime.tensor(np.ones(64, "f4")) for _ in "ab"])
        watched(tvm.compile, schedule.mod, "llvm")
    """)
    assert done.stdout == "the script runs\n"
    assert done.stderr.startswith("✓ clean")
    assert "\x1b" not in done.stderr
    assert len(list(Path("relaywatch-runs").glob("*/report.json"))) == 1


def test_one_watch_can_be_used_from_two_threads_at_once():
    watch, barrier = RelayWatch(), threading.Barrier(2)

    def work(step):
        module = tiny()
        with tvm.transform.PassContext(instruments=[watch]):
            barrier.wait()
            step(module)
            barrier.wait()

    steps = [transform.LegalizeOps(), faults.on_tensor("gv", faults.scaled(2))]
    threads = [threading.Thread(target=work, args=(step,)) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(report.verdict for report in watch.reports) == ["clean", "drift"]


def test_a_function_registered_in_the_users_process_is_called_there():
    callers = set()

    @tvm.register_global_func("test.triple", override=True)
    def triple(source, result):
        callers.add(os.getpid())
        result.copyfrom(source.numpy() * 3)

    module = function({"x": (4,)}, lambda emit, x: relax.call_dps_packed("test.triple", (x,), x.ty))
    report = watched(transform.ToNonDataflow(), module, reference=lambda x: x * 3)
    assert (report.verdict, report.steps[0].status, callers) == ("clean", "exact", {os.getpid()})


def children_of(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads Linux's process table")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_check_leaves_no_process_behind_even_one_in_an_endless_kernel(stop):
    command = script_command(PRELUDE + "watched(hang, networks.tiny(), out='run', timeout=9999)")
    process = subprocess.Popen(
        command,
        env=script_environment(),
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until(lambda: any(Path("run").glob("inputs/*")))
    time.sleep(1)
    helpers = children_of(process.pid)
    process.send_signal(stop)
    assert process.wait(120) != 0
    assert helpers
    wait_until(lambda: not any(map(is_alive, helpers)))
    if stop == signal.SIGINT:
        assert open_run("run").verdict == "inconclusive"


def test_ctrl_c_during_the_compile_is_a_keyboard_interrupt_and_no_crash():
    @tvm.instrument.pass_instrument
    class Impatient:
        def run_before_pass(self, module, info):
            signal.raise_signal(signal.SIGINT)

    watch, module = RelayWatch(), tiny()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        pytest.raises(KeyboardInterrupt),
        tvm.transform.PassContext(instruments=[watch, Impatient()]),
    ):
        compile_llvm(module)
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert (watch.report.verdict, watch.report.culprit) == ("inconclusive", None)


def test_a_long_check_shows_progress_on_a_terminal():
    command = script_command(PRELUDE + "watched(hang, networks.tiny(), timeout=2)")
    screen, device = pty.openpty()
    environment = {**script_environment(), "TERM": "xterm"}
    process = subprocess.Popen(command, env=environment, stderr=device)
    os.close(device)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", 0) as reader:  # Linux ends it with EIO
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert "━".encode() in shown
    assert b"crash: Planted" in shown


def test_an_unwritable_folder_gives_a_warning_and_the_verdict():
    Path("file").touch()
    report = watched(faults.on_tensor("gv", faults.scaled(2)), tiny(), out="file/run")
    assert blame(report) == ("drift", faults.PLANTED)
    assert report.folder is None
    assert "could not be written" in report.warnings[-1]


def test_a_disk_that_fills_up_gives_a_warning_and_the_verdict():
    done = run_script(
        PRELUDE
        + """
import os, resource, sys
sys.dont_write_bytecode, os.environ['PYTHONDONTWRITEBYTECODE'] = True, '1'  # it would be cut off
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
print(watched(faults.on_tensor("gv", faults.scaled(2)), networks.tiny(), out="run").verdict)
"""
    )
    assert (done.returncode, done.stdout) == (0, "drift\n")
    assert "could not be written" in done.stderr
    assert not Path("run/report.json").exists()


def test_a_run_folder_has_the_report_the_inputs_and_each_weight_once():
    weight = Weights().kernel(64, 64)
    module = function({"x": (2, 64)}, lambda emit, x: op.matmul(op.matmul(x, weight), weight))
    passes = tvm.transform.Sequential([transform.ToNonDataflow(), transform.LegalizeOps()])
    report = watched(passes, module, out="run")
    saved = json.loads(Path("run/report.json").read_text())
    assert (saved["format"], saved["verdict"], saved["culprit"]) == (1, "clean", None)
    assert {"index": 2, "pass": "LegalizeOps", "status": "exact"}.items() <= saved["steps"][
        2
    ].items()
    assert [file.stat().st_size for file in Path("run/weights").iterdir()] == [64 * 64 * 4]
    assert np.load("run/inputs/module0-entry0-call1.npz")["x"].shape == (2, 64)
    assert Path("run/report.html").exists()
    assert open_run(report.folder) == report


def test_a_folder_with_other_files_of_the_same_names_is_refused_and_a_run_is_replaced():
    Path("mine/weights").mkdir(parents=True)
    with pytest.raises(UsageError, match="not part of a RelayWatch run"):
        RelayWatch(out="mine")
    watched(faults.on_tensor("gv", faults.scaled(2)), tiny(), out="run")
    Path("run/notes.txt").write_text("keep")
    watched(transform.LegalizeOps(), tiny(), out="run")
    assert (open_run("run").verdict, Path("run/notes.txt").read_text()) == ("clean", "keep")
