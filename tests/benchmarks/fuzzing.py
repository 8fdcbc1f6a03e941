"""Measures how soon `relaywatch fuzz` finds each wrong rule of `support/relax_rewrite_rules.py`.

    python tests/benchmarks/fuzzing.py [--seed N] [--hide-source] [--kernels] [RULE ...]

The time is from the start of the command until it names a bug. The pass with only its sound rules
is then fuzzed for the whole time, to count false alarms and programs a second. `--hide-source`
loads the pass from a file that names no operator, as if it were written in C++. `--kernels` takes
the rules on TIR of `support/relax_kernel_rules.py` instead, which has no sound ones.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUPPORT = Path(__file__).parents[1] / "support"
sys.path.append(str(SUPPORT))
SECONDS = 120


def fuzz(source, rule, seed, out):
    """Return the seconds until the first bug, or None, and the results."""
    command = [sys.executable, "-m", "relaywatch", "fuzz", f"--passes={source}:simplify({rule!r})"]
    command += [f"--seconds={SECONDS}", f"--seed={seed}", f"--out={out}", "--json"]
    started, found = time.monotonic(), None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        for line in process.stderr:
            if line.startswith(b"RelayWatch: found") and found is None and rule:
                found = time.monotonic() - started
                process.terminate()
    return found, json.loads((out / "fuzz.json").read_text())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("rules", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hide-source", action="store_true")
    parser.add_argument("--kernels", action="store_true")
    arguments = parser.parse_args()
    module = "relax_kernel_rules" if arguments.kernels else "relax_rewrite_rules"
    every_rule = [*importlib.import_module(module).WRONG, *([] if arguments.kernels else [None])]
    with tempfile.TemporaryDirectory() as scratch:
        source = SUPPORT / f"{module}.py"
        if arguments.hide_source:
            loader = f"import sys\nsys.path.append({str(SUPPORT)!r})\n"
            source = Path(scratch, "hidden.py")
            source.write_text(f"{loader}from {module} import simplify\n")
        for rule in arguments.rules or every_rule:
            seconds, results = fuzz(source, rule, arguments.seed, Path(scratch, str(rule)))
            causes = [" ".join(filter(None, bug["cause"].values())) for bug in results["bugs"]]
            when = "not found" if seconds is None else f"{seconds:.0f} s"
            print(
                f"{rule or 'sound rules':36} {when:10} {results['programs']} {causes}", flush=True
            )


if __name__ == "__main__":
    main()
