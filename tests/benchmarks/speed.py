"""What a watch costs, as ratios to the same work unwatched.

    python tests/benchmarks/speed.py [--keep DIR] [--repeats 3] [--ways plain,cold,...] [WHAT ...]

WHAT is a model, `scripts`, `scaling` or `cores`, and by default all of them. On TVM 0.26 and later
the models are resnet50, mobilenet_v2 and minilm, which need the `tensorflow` and `onnx` extras and
`huggingface_hub`. On a Relay build there is only resnet18.

Every measurement has a fresh process. It starts once TVM and the model are loaded, except that
those of `scripts` are of the whole process. `scaling`, `cores` and `hand` are measured once.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from speed_subjects import ACTIONS, IS_RELAY, Subject, prepare, script

MODELS = ["resnet18"] if IS_RELAY else ["resnet50", "mobilenet_v2", "minilm"]
SCALING = {"passes": 2000, "functions": 300, "depth": 3000}
WAYS = ["plain", "hand", "cold", "warm", *["edited"] * (not IS_RELAY), "fastest"]
OPTIONS = {"fastest": {"mode": "bisect", "effort": "quick"}, "cores": {"jobs": 8}}
KEEP_THE_CACHE = ("warm", "edited")
SAMPLE_SECONDS = 0.25


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_here(name, way, folder):
    subject = Subject(folder / f"{name}.json")
    subject.is_edited = way == "edited"
    print(flush=True)  # memory is sampled from here on
    started, used = time.perf_counter(), cpu_seconds()
    if way in ("plain", "hand"):
        result = getattr(subject, way)()
    else:
        result = subject.watched(folder / "run", **OPTIONS.get(way, {}))
    result |= {"wall": time.perf_counter() - started, "cpu": cpu_seconds() - used}
    print(json.dumps(result), flush=True)
    os._exit(0)


def memory_of(process):
    """Pages that processes share count once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def peak_memory(child):
    """Waits for it to end."""
    peak = 0
    while child.poll() is None:
        peak = max(peak, memory_of(child))
        time.sleep(SAMPLE_SECONDS)
    return peak


def memory(child):
    return {"memory": peak_memory(child)}


def use_of_cores(child):
    """Waits for it to end. A thread that is ready to run could use a core, if there were one."""
    serial = total = on_eight = 0.0
    last, cores = time.perf_counter(), len(os.sched_getaffinity(0))
    while child.poll() is None:
        ready = 0
        with suppress(psutil.Error, OSError):
            for member in (child, *child.children(recursive=True)):
                threads = Path(f"/proc/{member.pid}/task").glob("*/stat")
                ready += any(each.read_text().rpartition(")")[2][1] == "R" for each in threads)
        elapsed, last = (now := time.perf_counter()) - last, now
        work = elapsed * min(cores, max(1, ready))
        serial, total = serial + work * (ready <= 1), total + work
        on_eight += work / min(8, max(1, ready))
        time.sleep(SAMPLE_SECONDS / 5)
    return {"serial": serial / total, "on eight": on_eight}


def environment(folder, *, keeps_cache=False):
    if not keeps_cache:
        shutil.rmtree(folder / "cache", ignore_errors=True)
    shutil.rmtree(folder / "run", ignore_errors=True)
    found = {**os.environ, "RELAYWATCH_CACHE": str(folder / "cache"), "TOPHUB_LOCATION": "NONE"}
    found.pop("PYTHONDONTWRITEBYTECODE", None)
    return found


def measure(name, way, folder, sample=None):
    command = [sys.executable, __file__, name, "--keep", str(folder), "--inside"]
    if not (folder / f"{name}.json").exists():
        subprocess.run([*command, "prepare"], check=True, capture_output=True)
    variables = environment(folder, keeps_cache=way in KEEP_THE_CACHE)
    with (folder / f"{name}-{way}.log").open("w") as log:
        child = psutil.Popen([*command, way], stdout=subprocess.PIPE, stderr=log, env=variables)
        child.stdout.readline()
        sampled = sample(child) if sample else {}
    return {**json.loads(child.communicate()[0].splitlines()[-1]), **sampled}


def medians(name, ways, folder, repeats):
    """Only the first round samples memory, which takes time. `hand` is slow, and runs once."""
    found = {way: [] for way in ways}
    for number in range(repeats):
        for way in (way for way in ways if way != "hand" or number == 0):
            found[way].append(measure(name, way, folder, None if number else memory))
    times = ("wall", "cpu", "hooks", "compile")
    return {
        way: runs[0] | {key: median(run[key] for run in runs) for key in times if key in runs[0]}
        for way, runs in found.items()
    }


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def report_model(name, options, folder):
    print_header(name, "Wall, s", "CPU, s", "Peak, GB", "Hooks", "Notes")
    results = medians(name, options.ways.split(","), folder, options.repeats)
    plain = next(iter(results.values()))
    for way, found in results.items():
        cells = [f"{found[k]:.1f} ({found[k] / plain[k]:.2f}×)" for k in ("wall", "cpu")]
        is_timed = "hooks" in found and "compile" in plain
        hooks = f"{found['hooks'] / plain['compile']:.0%}" if is_timed else ""
        print_row(way, *cells, f"{found['memory'] / 1e9:.2f}", hooks, found.get("note", ""))


def report_scripts(options, folder):
    def seconds(action, is_watched):
        (path := folder / "script.py").write_text(script(action, is_watched))
        variables, started = environment(folder), time.perf_counter()
        run = [sys.executable, str(path)]
        subprocess.run(run, check=True, capture_output=True, env=variables, cwd=folder)
        return time.perf_counter() - started

    print_header("Script", "Plain, s", "Watched, s")
    for action in ACTIONS:
        pairs = [(seconds(action, False), seconds(action, True)) for _ in range(options.repeats)]
        plain, watched = map(median, zip(*pairs, strict=True))
        print_row(action, f"{plain:.2f}", f"{watched:.2f} ({watched / plain:.2f}×)")


def report_scaling(_, folder):
    print_header("Ten times the", "Wall, s", "Peak, GB", "Notes")
    for kind, count in SCALING.items():
        few, many = (measure(f"{kind}-{n}", "cold", folder, memory) for n in (count // 10, count))
        pairs = (few["wall"], many["wall"]), (few["memory"] / 1e9, many["memory"] / 1e9)
        cells = (f"{before:.3g} to {after:.3g} ({after / before:.1f}×)" for before, after in pairs)
        print_row(f"{kind} ({count})", *cells, many["note"])


def report_cores(_, folder):
    print_header("With 8 workers", "Serial share of the work", "Estimate for 8 cores, s")
    for name in MODELS:
        found = measure(name, "cores", folder, use_of_cores)
        print_row(name, f"{found['serial']:.0%}", f"{found['on eight']:.1f}")


OTHERS = {"scripts": report_scripts, "scaling": report_scaling, "cores": report_cores}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", nargs="*", default=[*MODELS, *(() if IS_RELAY else OTHERS)])
    parser.add_argument("--ways", default=",".join(WAYS), help="warm and edited must follow cold")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the models and the last run")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside == "prepare":
        return prepare(options.what[0], options.keep)
    if options.inside:
        return measure_here(options.what[0], options.inside, options.keep)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.what:
            if name in OTHERS:
                OTHERS[name](options, folder)
            else:
                report_model(name, options, folder)
    return None


if __name__ == "__main__":
    main()
