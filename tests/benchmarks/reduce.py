"""How small, and how soon: `python tests/benchmarks/reduce.py buried | corpus [NAME...]`.

`buried` hides a real bug in a network of 150 operators. `corpus` reduces each failing case that
this TVM has, and runs its script where RelayWatch cannot be imported.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path[:1] = [str(TESTS), str(TESTS / "reduce")]
os.environ["TOPHUB_LOCATION"] = "NONE"

import test_corpus  # noqa: E402
from reduce_kit import buried, run_alone  # noqa: E402
from support.watching import script_environment  # noqa: E402

import relaywatch  # noqa: E402


def show(name, report):
    started = time.monotonic()
    reduction = report.reduce()
    seconds = time.monotonic() - started
    done = reduction.script and run_alone(reduction.script)
    fails = bool(done and done.returncode == 1 and "FAIL:" in done.stdout)
    lines = reduction.script and len(reduction.script.read_text().splitlines())
    print(
        f"{name:52} {'fails' if fails else 'MISSED':6} {seconds:5.1f} s  {lines} lines  "
        f"operators {reduction.operators}  values {reduction.elements}  "
        f"{len(reduction.passes)} passes",
        *reduction.needs,
        *reduction.notes,
        sep="\n    ",
        flush=True,
    )
    return fails


def watch(name):
    path = test_corpus.CASES[name]
    if name != test_corpus.KILLS_ITS_PROCESS:
        with redirect_stderr(StringIO()):
            return test_corpus.watch_case(path)
    code = f"import test_corpus as t; t.watch_case(t.Path({str(path)!r}))"
    subprocess.run([sys.executable, "-c", code], env=script_environment(), capture_output=True)
    return relaywatch.open_run("run")


def main(kind, *names):
    home = Path(os.environ.get("KEEP_RUNS") or tempfile.mkdtemp())
    print(f"The runs are in {home}")
    cases = test_corpus.CASES.items()
    failing = [name for name, path in cases if test_corpus.expectation(path)["verdict"] != "clean"]
    results = []
    for name in ["buried"] if kind == "buried" else names or failing:
        (home / name).mkdir(parents=True, exist_ok=True)
        os.chdir(home / name)
        results.append(show(name, buried(150) if kind == "buried" else watch(name)))
    print(f"{sum(results)} of {len(results)} scripts fail as they should")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:] or ["buried"]))
