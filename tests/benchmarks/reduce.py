"""How small, and how soon: `python tests/benchmarks/reduce.py buried | capture | corpus [NAME...]`.

`buried` hides a real bug in a network of 150 operators. `corpus` reduces each failing case that
this TVM has, and runs its script where RelayWatch cannot be imported. `capture` times what
noting the passes' arguments adds to a compile that folds many constants.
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
import tvm  # noqa: E402
from reduce_kit import buried, folding_network, run_alone  # noqa: E402

import relaywatch  # noqa: E402

_CAPTURING = ("factories.py", "patches.py", "origins.py")


def show(name, report):
    started = time.monotonic()
    reduction = report.reduce()
    seconds = time.monotonic() - started
    done = reduction.script and run_alone(reduction.script)
    fails = reduction.reproduces and bool(done and done.returncode == 1 and "FAIL:" in done.stdout)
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
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    return relaywatch.open_run("run")


def capture():
    """The time inside the wrappers and the recipes, which is steadier than a difference of runs."""
    import cProfile
    import pstats

    from relaywatch.intercept.factories import capture_factories
    from relaywatch.ir.building import compile_module, parse_target
    from relaywatch.options import parse
    from relaywatch.watch.session import Session

    capture_factories()
    session, module, profile = Session(parse(out="run")), folding_network(40), cProfile.Profile()
    with tvm.transform.PassContext(opt_level=3, instruments=[session.instrument()]), profile:
        compile_module(module, parse_target(None), None)
    rows = pstats.Stats(profile).stats
    whole = max(row[3] for row in rows.values())
    wrappers = sum(row[2] for key, row in rows.items() if key[0].endswith(_CAPTURING))
    recipes = sum(row[3] for key, row in rows.items() if key[2] == "recipe")
    print(f"compile {whole:.2f} s, wrappers {wrappers:.3f} s, recipes {recipes:.3f} s")
    session.finish()


def main(kind, *names):
    home = Path(os.environ.get("KEEP_RUNS") or tempfile.mkdtemp())
    print(f"The runs are in {home}")
    if kind == "capture":
        os.chdir(home)
        return capture()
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
