"""Chooses a script that fails for the right reason."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from relaywatch.data.cuts import Listing
from relaywatch.data.recording import Interruption, RecordedStep
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Tensor, Uninitialised
from relaywatch.execute.jobs import FindLowered
from relaywatch.ir.dialects import dialect_of_snapshot
from relaywatch.ir.editing.kernel_runners import (
    KernelToRun,
    built_kernel_runner,
    code_generator,
    kernel_runners,
    plain_target,
)
from relaywatch.ir.protocol import Runner
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.oracle import Oracle
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.repro.running import Reproducer, ScriptRunner, confirm, files_of
from relaywatch.reduce.repro.script import ReproScript, tolerance_for, write
from relaywatch.report.visible import visible
from relaywatch.results import FindingKind, Status, StepKind
from relaywatch.results.causes import GIVE_UNDEFINED_VALUES
from relaywatch.runfolder.folder import SCRIPT, STANDALONE_SCRIPT

_FLAKY_RUNS = 6
_MAY_DIE = (FindingKind.DIED, FindingKind.DIED_WHEN_RUN, FindingKind.OUT_OF_BOUNDS)
_HANGS = (FindingKind.HUNG, FindingKind.BUILD_HUNG)
_MOST_HANG_SECONDS = 30


class ScriptMaker:
    """Tries candidate scripts for the oracle's best case. `target` is a Python expression."""

    def __init__(self, oracle: Oracle, target: str, device: str) -> None:
        self._oracle, self._failing = oracle, oracle.best
        self._case, self._finding = oracle.best.case, oracle.best.finding
        self._target, self._device = plain_target() if device == "cpu" else target, device
        self._step_kind = oracle.best.step_kind
        self._source = dialect_of_snapshot(self._case.snapshot).repro_source
        search_path = [step.maker.path for step in self._case.passes if step.maker.path]
        attempts = _FLAKY_RUNS if oracle.is_flaky else 1
        self._script_runner = ScriptRunner(oracle.server, search_path, attempts)

    def make(self) -> Reproducer:
        """Return the first script that fails, and whose control (without the culprit) succeeds.

        One whose control fails too is accepted only if the script's own build runs the culprit, or
        lowers the operator whose lowering is wrong.
        """
        first = fallback = None
        for script, control in self._candidates():
            first = first or script
            if fallback is not None and script.listing != fallback.listing:
                break  # prefer readable IR without a control to JSON with one
            if not self._script_runner.fails(script):
                continue
            succeeds, passes = self._script_runner.run(control) if control else (False, set())
            if succeeds:
                return replace(self._confirmed(script), has_control=True)
            is_lowering = self._finding.operator is not None and succeeds is False
            is_in_build = is_lowering or self._finding.pass_name in passes
            if fallback is None and (control is None or is_in_build):
                fallback = script
            if fallback is not None and (control is None or succeeds is None):
                break
        if fallback is not None:
            return self._confirmed(fallback)
        if first is None:
            return Reproducer({}, problem="the module cannot be written as a script")
        problem = "no build that needs only TVM shows what RelayWatch's own execution does"
        if self._failing.is_simulated:
            problem = "the fault was found on the GPU simulator, and a script needs the GPU itself"
        return Reproducer(files_of(write(first)), problem=problem)

    def _confirmed(self, script: ReproScript) -> Reproducer:
        """Run it afresh. If it also fails with the user's passes imported, that is `repro.py`."""
        made, passes = self._script_runner.confirm(script), [p.imported() for p in script.passes]
        folders = list(dict.fromkeys(step.maker.path for step in passes if step.maker.path))
        if made.problem is not None or not folders:
            return made
        importing = write(replace(script, passes=passes, search_path=folders))
        found = confirm(importing, attempts=self._script_runner.attempts)
        if found.problem is not None:
            return made
        return replace(made, files={**found.files, STANDALONE_SCRIPT: made.files[SCRIPT]})

    def _candidates(self) -> Iterator[tuple[ReproScript, ReproScript | None]]:
        """Yield each script, with its control if the culprit can be left out."""
        case = self._case
        is_pass = self._step_kind not in (StepKind.INPUT, StepKind.CODEGEN)
        for listing in self._listings(case.after or case.snapshot):
            for script in self._scripts(listing):
                control = replace(script, passes=case.passes[:-1])
                if case.after is not None:
                    before = next(self._listings(case.snapshot), None)
                    yield script, replace(script, listing=before) if before else None
                else:
                    is_mandatory = not is_pass or case.passes[-1].is_whole_build
                    yield script, None if is_mandatory else control

    def _listings(self, snapshot: Snapshot) -> Iterator[Listing]:
        """Yield the module as text, then as JSON. Inexact text may still show the failure."""
        for forms in ((tasks.listing, tasks.loose_listing), (tasks.json_listing,)):
            with suppress(TaskFailed):
                found = (self._oracle.server.call(task, snapshot) for task in forms)
                yield from islice(filter(None, found), 1)

    def _scripts(self, listing: Listing) -> Iterator[ReproScript]:
        finding, case = self._finding, self._case
        may_die = finding.kind in (*_MAY_DIE, *_HANGS)
        is_crash = finding.status is Status.CRASH
        script = ReproScript(
            self._title(), listing, case.passes, device=self._device, may_die=may_die
        )
        script = replace(script, may_raise=is_crash and not may_die)
        if finding.kind in _HANGS:
            # Half of the check's limit, since shrinking may have left a case that is just over it.
            half = (self._oracle.runner.options.timeout or math.inf) / 2
            script = replace(script, seconds=math.ceil(min(half, _MOST_HANG_SECONDS)))
        blamed = self._failing.recorded.steps[finding.step - 1 : finding.step]
        if any(isinstance(step, Interruption) for step in blamed):
            yield script
            return
        if finding.kind is FindingKind.BUILD_FAILED:
            is_built = any(step.is_whole_build for step in case.passes)
            script = replace(script, runner=None if is_built else code_generator(case.entry))
            yield from (script, replace(script, may_die=True))  # LLVM may raise or abort
            return
        if finding.kind is FindingKind.ILL_FORMED and not case.is_kernel:
            yield from (replace(script, runner=each) for each in self._source.well_formed_checks())
        expected, outputs = self._expected()
        if expected is None:
            return
        figures = [*self._failing.report.steps[finding.step].outputs]
        errors = [item.max_abs_error or 0.0 for item in figures if item.status.is_wrong]
        options = self._oracle.runner.options
        given = (
            self._step_kind is StepKind.INPUT and options.reference_tolerance
        ) or options.tolerance
        tolerance = tolerance_for(expected, max(errors, default=None))
        script = replace(script, inputs=case.inputs, expected=expected, outputs=outputs)
        tolerance = (given.rtol, given.atol) if given else tolerance
        script = replace(script, tolerance=tolerance, calls=case.calls)
        scripts = [replace(script, runner=runner) for runner in self._runners()]
        yield from scripts
        if finding.kind in GIVE_UNDEFINED_VALUES:  # it may die before it has a result to print
            yield from (replace(each, may_die=True) for each in scripts)

    def _title(self) -> str:
        finding, name = self._finding, visible(self._finding.pass_name)
        verb = "crashes" if finding.status is Status.CRASH else "changes the result"
        if self._step_kind is StepKind.INPUT:
            return "The module's results differ from its reference's. Exits 1 until they agree."
        if finding.operator is not None:
            return (
                f"{name} lowers {visible(finding.operator)} wrongly. EXPECTED is by its docstring."
            )
        if self._case.after is not None:
            return f"The module as {name} left it. EXPECTED is what it gave before that pass."
        return f"{name} {verb}. Exits 1 while that is so, and 0 once it is fixed."

    def _expected(self) -> tuple[Sequence[Tensor] | None, Sequence[int]]:
        case, oracle = self._case, self._oracle
        if case.calls:
            results = oracle.runner.run_calls(case.snapshot, case.calls)
            return results[-1].outputs if results else None, ()
        result = oracle.runner.interpret(case) if case.snapshot.kernels else None
        result = result or oracle.runner.run(case.snapshot, case.entry, case.inputs)
        if result is None:
            return None, ()
        pairs = enumerate(zip(case.inputs, result.arguments, strict=True))
        written = {
            i: new
            for i, (old, new) in pairs
            if new and (isinstance(old, Uninitialised) or new != old)
        }
        values = list(written.values() if case.is_kernel else result.outputs)
        if isinstance(reference := oracle.runner.options.reference, tuple):
            values = [Tensor.of(array) for array in reference]
        return values, list(written)

    def _runners(self) -> list[Runner]:
        case, oracle = self._case, self._oracle
        steps = self._failing.recorded.steps
        is_built = bool(case.passes) and case.passes[-1].is_whole_build
        if case.calls:
            return self._source.sequence_runners(None if is_built else self._target)
        if is_built:
            built_runner = built_kernel_runner if case.is_kernel else self._source.built_runner
            return [built_runner(case.entry)]
        if not case.is_kernel:
            return self._source.runners(case.entry, self._target)
        changed = [s.snapshot for s in steps if isinstance(s, RecordedStep) and s.snapshot]
        after, text = changed[-1] if changed else case.snapshot, ""
        with suppress(TaskFailed):
            text = oracle.server.call(tasks.text_of, after)
            text += oracle.server.call(tasks.text_of, case.snapshot)
        lowered = oracle.runner.pool.ask(FindLowered(after.kernels))
        is_ready = isinstance(lowered, frozenset) and case.entry in lowered
        is_stray = self._device == "cpu" and (
            self._finding.kind is FindingKind.OUT_OF_BOUNDS
            or oracle.runner.reads_out_of_bounds(replace(case, snapshot=after))
        )
        runners = kernel_runners(KernelToRun(case.entry, self._target, text, is_ready, is_stray))
        return runners if self._device == "cpu" else runners[-1:]  # the others build only for LLVM
