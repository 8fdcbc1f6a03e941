"""Choosing a script that fails for the right reason."""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from relaywatch.data.cuts import Listing
from relaywatch.data.recording import CODEGEN, INPUT, Interruption, RecordedStep
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor, Uninitialised
from relaywatch.execute.jobs import FindLowered
from relaywatch.ir.editing.runners import (
    Runner,
    Subject,
    built_runner,
    plain_target,
    runners,
    well_formed_check,
)
from relaywatch.process.child import TaskEnd, TaskFailed
from relaywatch.process.launch import TVM_ENVIRONMENT
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.repro.script import FAILED, Script, Written, tolerance_for, write
from relaywatch.report.visible import visible
from relaywatch.results import FindingKind, Status
from relaywatch.runfolder.folder import SCRIPT, SCRIPT_DATA

_FRESH_SECONDS = 600
_FLAKY_RUNS = 6
_MAY_DIE = (FindingKind.DIED, FindingKind.DIED_WHEN_RUN, FindingKind.OUT_OF_BOUNDS)


@dataclass(frozen=True)
class Reproducer:
    """`output` is what the script printed in a fresh process; `doubt` says why it did not fail."""

    files: dict[str, bytes]
    output: str = ""
    doubt: str | None = None
    has_control: bool = False  # it was seen to exit 0 without the pass


class ScriptMaker:
    def __init__(self, oracle: Oracle, target: str, device: str) -> None:
        self._oracle, self._failing = oracle, oracle.best
        self._case, self._finding = oracle.best.case, oracle.best.finding
        self._target, self._device = plain_target() if device == "cpu" else target, device
        self._search_path = [step.maker.path for step in self._case.passes if step.maker.path]
        self._attempts = _FLAKY_RUNS if oracle.is_flaky else 1

    def make(self) -> Reproducer:
        """A script that fails without the pass too will do only if its own build runs that pass."""
        first = fallback = None
        for script, control in self._candidates():
            first = first or script
            if fallback is not None and script.listing != fallback.listing:
                break  # readable text is worth more than a control
            if not self._fails(script):
                continue
            is_content, passes = self._run(control) if control else (False, set())
            if is_content:
                return replace(self._confirmed(script), has_control=True)
            if fallback is None and (control is None or self._finding.pass_name in passes):
                fallback = script
            if fallback is not None and (control is None or is_content is None):
                break
        if fallback is not None:
            return self._confirmed(fallback)
        if first is None:
            return Reproducer({}, doubt="the module cannot be written as a script")
        doubt = "no build that needs only TVM shows what RelayWatch's own execution does"
        return Reproducer(_files(write(first)), doubt=doubt)

    def _candidates(self) -> Iterator[tuple[Script, Script | None]]:
        """Each with the same script less the culprit, where there is such a thing."""
        case, name = self._case, self._finding.pass_name
        for listing in self._listings(case.after or case.snapshot):
            for script in self._scripts(listing):
                control = replace(script, passes=case.passes[:-1])
                if case.after is not None:
                    before = next(self._listings(case.snapshot), None)
                    yield script, replace(script, listing=before) if before else None
                else:
                    is_mandatory = name in (INPUT, CODEGEN) or case.passes[-1].is_whole_build
                    yield script, None if is_mandatory else control

    def _listings(self, snapshot: Snapshot) -> Iterator[Listing]:
        """The text may not parse as the same module, and yet show the same failure."""
        for forms in ((tasks.listing, tasks.loose_listing), (tasks.json_listing,)):
            with suppress(TaskFailed):
                found = (self._oracle.server.call(task, snapshot) for task in forms)
                yield from islice(filter(None, found), 1)

    def _scripts(self, listing: Listing) -> Iterator[Script]:
        finding, case = self._finding, self._case
        may_die = finding.kind in _MAY_DIE
        is_crash = finding.status is Status.CRASH
        script = Script(self._title(), listing, case.passes, device=self._device, may_die=may_die)
        script = replace(script, may_raise=is_crash and not may_die)
        blamed = self._failing.recorded.steps[finding.step - 1 : finding.step]
        if any(isinstance(step, Interruption) for step in blamed):
            yield script
            return
        if finding.kind is FindingKind.ILL_FORMED and not case.is_kernel:
            yield replace(script, runner=well_formed_check())
        expected, outputs = self._expected()
        if expected is None:
            return
        figures = [*self._failing.report.steps[finding.step].outputs]
        errors = [item.max_abs_error or 0.0 for item in figures if item.status.is_wrong]
        options = self._oracle.options
        given = (finding.pass_name == INPUT and options.reference_tolerance) or options.tolerance
        tolerance = tolerance_for(expected, max(errors, default=None))
        script = replace(script, inputs=case.inputs, expected=expected, outputs=outputs)
        script = replace(script, tolerance=(given.rtol, given.atol) if given else tolerance)
        yield from (replace(script, runner=runner) for runner in self._runners())

    def _title(self) -> str:
        finding, name = self._finding, visible(self._finding.pass_name)
        verb = "crashes" if finding.status is Status.CRASH else "changes the result"
        if finding.pass_name == INPUT:
            return "The module's results differ from its reference's. Exits 1 until they agree."
        if self._case.after is not None:
            return f"The module as {name} left it. EXPECTED is what it gave before that pass."
        return f"{name} {verb}. Exits 1 while that is so, and 0 once it is fixed."

    def _expected(self) -> tuple[Sequence[Tensor] | None, Sequence[int]]:
        case, oracle = self._case, self._oracle
        result = oracle.interpret(case) if case.snapshot.kernels else None
        result = result or oracle.run(case.snapshot, case.entry, case.inputs)
        if result is None:
            return None, ()
        pairs = enumerate(zip(case.inputs, result.arguments, strict=True))
        written = {
            i: new
            for i, (old, new) in pairs
            if new and (isinstance(old, Uninitialised) or new != old)
        }
        values = list(written.values() if case.is_kernel else result.outputs)
        if isinstance(reference := oracle.options.reference, tuple):
            values = [Tensor.of(array) for array in reference]
        return values, list(written)

    def _runners(self) -> list[Runner]:
        case, oracle = self._case, self._oracle
        steps = self._failing.recorded.steps
        if case.passes and case.passes[-1].is_whole_build:
            return [built_runner(case.entry, is_kernel=case.is_kernel)]
        changed = [s.snapshot for s in steps if isinstance(s, RecordedStep) and s.snapshot]
        after, text = changed[-1] if changed else case.snapshot, ""
        with suppress(TaskFailed):
            text = oracle.server.call(tasks.text_of, after)
            text += oracle.server.call(tasks.text_of, case.snapshot)
        lowered = oracle.pool.ask(FindLowered(after.kernels))
        is_ready = isinstance(lowered, frozenset) and case.entry in lowered
        is_packed = '"calling_conv": 1' in text
        return runners(Subject(case.entry, self._target, case.is_kernel, text, is_packed, is_ready))

    def _fails(self, script: Script) -> bool:
        return any(self._run(script)[0] is False for _ in range(self._attempts))

    def _run(self, script: Script) -> tuple[bool | None, set[str]]:
        """Whether it is content (None if it breaks in another way), and the passes that ran."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                path = str(_placed(_files(write(script)), folder))
                return self._oracle.server.call(tasks.try_script, path, self._search_path)
            except TaskFailed as refusal:
                is_expected = (
                    script.may_die and refusal.end is TaskEnd.DIED and None in refusal.notes
                )
                return False if is_expected else None, set(refusal.notes)

    def _confirmed(self, script: Script) -> Reproducer:
        files = _files(write(script))
        search_path = filter(None, [os.environ.get("PYTHONPATH"), *self._search_path])
        absolute = [str(Path(p).absolute()) for each in search_path for p in each.split(os.pathsep)]
        environment = {**os.environ, **TVM_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(absolute)}
        doubt = None
        for _ in range(self._attempts):
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, _placed(files, folder).name]
                try:
                    done = subprocess.run(
                        command,
                        cwd=folder,
                        env=environment,
                        stdin=subprocess.DEVNULL,
                        capture_output=True,
                        timeout=_FRESH_SECONDS,
                    )
                except subprocess.TimeoutExpired:
                    return Reproducer(files, doubt=f"it did not end within {_FRESH_SECONDS} s")
            output = done.stdout.decode(errors="replace")
            if done.returncode == 1 and FAILED in output:
                return Reproducer(files, output[output.index(FAILED) :])
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            doubt = f"in a fresh process it exits {done.returncode}"
            doubt += f" ({last})" if done.returncode and last else ""
        return Reproducer(files, doubt=doubt)


def _files(written: Written) -> dict[str, bytes]:
    files = {SCRIPT: written.text.encode(errors="backslashreplace")}
    if written.arrays:
        archive = io.BytesIO()
        np.savez_compressed(archive, **written.arrays)  # type: ignore[arg-type]
        files[SCRIPT_DATA] = archive.getvalue()
    return files


def _placed(files: dict[str, bytes], folder: str) -> Path:
    for name, content in files.items():
        (Path(folder) / name).write_bytes(content)
    return Path(folder) / SCRIPT
