"""Checks the steps that change only kernels: kernel by kernel, and then at the outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.snapshot_runs import SnapshotRuns
from relaywatch.check.steps.comparison import History, compare, largest_error
from relaywatch.check.steps.graph import GraphSteps
from relaywatch.check.steps.kernel import KernelCalls, check_kernel
from relaywatch.check.steps.outcome import ComparedValues, Outcome, baseline_skip, skipped, worst
from relaywatch.check.steps.search import StepSearch
from relaywatch.check.steps.symptoms import figures_of
from relaywatch.check.steps.wrong_store import with_wrong_store
from relaywatch.data.execution import FRESH, KernelCall, Run, other_poison_byte
from relaywatch.data.graph import Graph, plain_op_name
from relaywatch.data.recording import Skip
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.data.tensors import Blob, Tensor, Value
from relaywatch.execute.failure import Failure
from relaywatch.explain.localize.origin import creator_of
from relaywatch.results import SkipCode, Status

_NEVER_CALLED = Skip(SkipCode.NEVER_CALLED, "it changes only kernels that these inputs never call")
_CHANGED_TOGETHER = "kernels changed their results together, and the outputs are still right"


class TirSteps:
    """A series of TIR steps. `base` is the snapshot before them, and is known to run."""

    def __init__(
        self, runner: FunctionRunner, base: ChangedStep, changes: Sequence[ChangedStep]
    ) -> None:
        self._runner, self._base, self._changes = runner, base, changes
        self._context = runner.context
        self._recorded = runner.runs_at(base.position).result
        self._calls = _kernel_calls(self._recorded)
        self._engines: dict[str, Engine] = {}

    def check(self, history: History) -> dict[int, Outcome]:
        """Return the outcome of each step by position.

        If no kernel seems wrong, the whole function is run on the last snapshot. Should that be
        wrong, the kernels are checked on every call, and at last the function is bisected.
        """
        self._runner.build_ahead(self._changes[-1].position)
        outcomes = self._check_kernels(history)
        if any(outcome.status.is_wrong for outcome in outcomes.values()):
            return outcomes
        ran = self._changes_that_run(outcomes)
        if not ran or self._is_right_end_to_end(ran[-1], history):
            return outcomes
        if self._recorded.is_thinned:
            run = self._runner.program.run_recording_every_call(self._base.position)
            if isinstance(run, Failure):
                why = baseline_skip(run, "the results differ, and not every call could be recorded")
                return dict.fromkeys(outcomes, skipped(why))
            self._recorded, self._calls = run, _kernel_calls(run)
            outcomes = self._check_kernels(history)
        # A kernel's rounding may grow on its way to the outputs, and still be rounding.
        statuses = {outcome.status for outcome in outcomes.values()}
        if statuses <= {Status.EXACT, Status.SKIPPED} and self._is_plainly_compiled:
            search = StepSearch(GraphSteps(self._runner), history.runs[-1], "bisect")
            search.visit([change.position for change in ran])
            outcomes |= {
                at: found for at, found in search.outcomes.items() if found.status.is_wrong
            }
        return outcomes

    def _changes_that_run(self, outcomes: dict[int, Outcome]) -> Sequence[ChangedStep]:
        """The changes up to the last that can run. Later graph steps are compared with that."""
        last, final = self._changes[-1].position, max(self._runner.program.changes)
        if last != final and self._runner.runs_at(last).failure is None:
            return self._changes
        return [c for c in self._changes if outcomes[c.position].status is not Status.SKIPPED]

    def _is_right_end_to_end(self, change: ChangedStep, history: History) -> bool:
        if self._is_plainly_compiled:
            self._runner.run_ahead([change.position])
        else:
            history = replace(history, runs=[*history.runs, self._program_at(self._base)])
        after = self._program_at(change)
        if after.failure is not None or history.runs[-1].failure is not None:
            return False
        return not compare(history, after, self._context.options.tolerance).status.is_wrong

    @property
    def _is_plainly_compiled(self) -> bool:
        return set(self._engines.values()) <= {Engine.MINIMAL}

    def _check_kernels(self, history: History) -> dict[int, Outcome]:
        """The outcome of each step, which is the worst among its kernels."""
        by_name: dict[str, dict[int, Kernel | None]] = {}
        for earlier, change in pairwise([self._base, *self._changes]):
            old, new = earlier.snapshot.kernels, change.snapshot.kernels
            for name in (*old, *(name for name in new if name not in old)):
                if old.get(name) != new.get(name):
                    by_name.setdefault(name, {})[change.position] = new.get(name)
        called = list(dict.fromkeys(name for name, _ in self._calls if name in by_name))
        self._note_uncalled([name for name in by_name if name not in called])

        steps = {change.position: change for change in self._changes}

        def check_one(name: str) -> dict[int, Outcome]:
            start, calls_seen = self._base.snapshot.kernels[name], self._recorded_calls(name)
            self._context.progress.advance(0, f"kernel {name}")
            found, engine = check_kernel(
                self._context,
                name,
                start,
                by_name[name],
                steps,
                calls_seen,
                self._runner.program.device,
            )
            kernels = {self._base.position: start, **by_name[name]}
            for (_, old), (at, new) in pairwise(kernels.items()):
                if old and new and found[at].status is Status.DRIFT and found[at].call is not None:
                    call = calls_seen.calls[found[at].call or 0]
                    found[at] = with_wrong_store(self._context, found[at], old, new, call)
            found = {at: self._in_the_programs_call(calls_seen, o) for at, o in found.items()}
            self._engines[name] = engine
            self._context.progress.advance(len(self._changes) / len(called), f"kernel {name}")
            return found

        is_heavy = self._runner.is_slow or self._runner.program.is_simulated
        by_kernel = self._context.pool.map(check_one, called, is_heavy=is_heavy)
        return dict(self._merged(dict(zip(called, by_kernel, strict=True)), history))

    def _in_the_programs_call(self, recorded: KernelCalls, outcome: Outcome) -> Outcome:
        """Replaces the number of a kernel's call by that of the program's call that made it."""
        if outcome.call is None:
            return outcome
        wanted = recorded.calls[outcome.call]
        made = ([call for _, call in result.kernel_calls] for result in self._recorded.calls)
        return replace(outcome, call=next(at for at, calls in enumerate(made) if wanted in calls))

    def _note_uncalled(self, names: list[str]) -> None:
        used = {node.op for node in self._runner.nodes(self._base.position)} if names else set()
        self._runner.uncalled_kernels |= used.intersection(names)

    def _recorded_calls(self, name: str) -> KernelCalls:
        places = {call: index for index, (called, call) in enumerate(self._calls) if called == name}

        def swapped() -> tuple[KernelCall, ...]:
            if self._runner.is_slow:
                return tuple(map(_with_other_poison, places))
            run = self._runner.runs_at(self._base.position).run(FRESH, swapped=True)
            counterparts = [] if isinstance(run, Failure) else _kernel_calls(run)
            if [called for called, _ in counterparts] == [called for called, _ in self._calls]:
                return tuple(counterparts[index][1] for index in places.values())
            return tuple(map(_with_other_poison, places))

        return KernelCalls(tuple(places), swapped)

    def _merged(
        self, by_kernel: dict[str, dict[int, Outcome]], history: History
    ) -> Iterator[tuple[int, Outcome]]:
        snapshots, is_tainted = list(history.runs), history.is_tainted
        if Engine.INTERPRETER in self._engines.values():
            snapshots = [*snapshots, self._program_at(self._base)]
        for change in self._changes:
            at = change.position
            own = {name: outcomes[at] for name, outcomes in by_kernel.items() if at in outcomes}
            found = list(own.values())
            outcome = worst(found) if found else skipped(_NEVER_CALLED, is_harmless=True)
            outcome = replace(outcome, by_kernel=own)
            ran = {Status.ROUNDING, Status.LOSSY, Status.DRIFT} & {item.status for item in found}
            if ran and snapshots[-1].failure is None:
                after = self._program_at(change)
                if after.failure is None:
                    drifts = sum(item.status is Status.DRIFT for item in found)
                    outcome = self._with_effect_on_outputs(
                        outcome, drifts, History(snapshots, is_tainted), after
                    )
                    snapshots = [*snapshots, after]
            elif outcome.status is Status.EXACT:
                total = largest_error(self._runner.original, snapshots[-1])
                outcome = replace(outcome, error=0.0, total_error=total)
            is_tainted |= outcome.status.is_wrong
            yield at, self._in_the_models_names(outcome) if outcome.status.is_wrong else outcome

    def _program_at(self, change: ChangedStep) -> SnapshotRuns:
        if self._is_plainly_compiled:
            return self._runner.runs_at(change.position)
        kernels = change.snapshot.kernels
        chosen = {n: kernels[n].run_by(e) for n, e in self._engines.items() if n in kernels}
        return self._runner.runs_of(change.snapshot.with_kernels(chosen), change.position)

    def _with_effect_on_outputs(
        self, outcome: Outcome, drifts: int, history: History, after: SnapshotRuns
    ) -> Outcome:
        """Adds how far a kernel's change moves the function's outputs, and applies a tolerance."""
        tolerance = self._context.options.tolerance
        outcome = replace(
            outcome,
            error=largest_error(history.runs[-1], after),
            total_error=largest_error(self._runner.original, after),
        )
        if outcome.status in (Status.ROUNDING, Status.SKIPPED, Status.CRASH) and tolerance is None:
            return outcome
        comparison = compare(history, after, tolerance)
        is_wrong = comparison.status.is_wrong
        outcome = replace(outcome, outputs=figures_of(comparison))
        if comparison.status is not Status.EXACT:
            in_kernel = outcome.compared_values.compared if outcome.compared_values else ()
            values = ComparedValues([*in_kernel, *comparison.worst_call])
            outcome = replace(outcome, compared_values=values, call=comparison.call)
        if tolerance is not None and outcome.status is not Status.CRASH:
            if is_wrong:
                return replace(outcome, status=Status.DRIFT, reaches_outputs=True)
            if outcome.status is Status.DRIFT:
                reason = f"kernel {outcome.kernel} changed, but the outputs are within {tolerance}"
                return replace(outcome, status=Status.LOSSY, reason=reason)
        if outcome.status is not Status.DRIFT:
            return outcome
        if drifts > 1 and comparison.status is Status.EXACT and self._mostly_changed(outcome):
            return Outcome(
                Status.EXACT, _CHANGED_TOGETHER, error=0.0, total_error=outcome.total_error
            )
        return replace(outcome, reaches_outputs=comparison.status is not Status.EXACT)

    def _mostly_changed(self, outcome: Outcome) -> bool:
        """Whether most of the tensor changed, as it does when two kernels agree on a new layout."""
        return outcome.tensor is not None and outcome.tensor.figures.wrong_share > 0.25

    def _in_the_models_names(self, outcome: Outcome) -> Outcome:
        """Names the wrong tensor, its operator and the pass that created the kernel."""
        kernel, runner = outcome.kernel, self._runner
        if kernel is None:
            return outcome
        tensor = outcome.tensor
        if kernel in runner.program.functions:
            names = [parameter.name for parameter in runner.program.signature_of(kernel).parameters]
            if tensor is not None and outcome.argument is not None:
                name = names[outcome.argument]
                expression = f"{kernel}({', '.join(other for other in names if other != name)})"
                tensor = replace(tensor, name=name, expression=expression)
            return replace(outcome, tensor=tensor)
        call = outcome.call or 0
        sites = (event.site for event in runner.events(self._base.position, call))
        site = next((site for site in sites if site.kernel == kernel), None)
        if tensor is not None and site is not None:
            tensor = replace(tensor, name=site.name, expression=site.expression)
        created_by = creator_of(kernel, self._graphs_backwards(runner.program.function_of(call)))
        op = plain_op_name(kernel).rpartition("fused_")[2]
        return replace(outcome, tensor=tensor, op=op, kernel_created_by=created_by)

    def _graphs_backwards(self, function: str) -> Iterator[tuple[str | None, Graph]]:
        changes = list(self._runner.program.changes.values())
        for change in reversed(changes):
            if change.position <= self._base.position and not change.is_tir_only:
                graph = self._runner.dataflow(change.position, function)
                if graph is not None:
                    yield None if change is changes[0] else change.pass_name, graph


def _with_other_poison(call: KernelCall) -> KernelCall:
    """Swaps the poison byte without running the function again, in untouched buffers only."""
    poison_byte = other_poison_byte(call.poison_byte)

    def refilled(value: Value) -> Value:
        if not isinstance(value, Tensor) or not (value.blob.data == call.poison_byte).all():
            return value
        return replace(value, blob=Blob.of(bytes([poison_byte]) * value.blob.data.size))

    return KernelCall(tuple(map(refilled, call.arguments)), call.places, poison_byte)


def _kernel_calls(run: Run) -> list[tuple[str, KernelCall]]:
    return [item for call in run.calls for item in call.kernel_calls]
