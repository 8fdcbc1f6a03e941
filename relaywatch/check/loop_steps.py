"""Steps that change only kernels: judged kernel by kernel, then carried to the outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from relaywatch.check.comparison import History, compare, largest_error
from relaywatch.check.kernel_chain import Samples, check_kernel
from relaywatch.check.outcome import Exhibits, Outcome, skipped, worst
from relaywatch.check.programs import Programs, Stage
from relaywatch.check.symptoms import figures_of
from relaywatch.check.version import FRESH, Version
from relaywatch.data.graph import Graph, plain_op_name
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.data.tensors import Blob, Tensor, Value
from relaywatch.execute.jobs import Failure, KernelCall, Run, other_fill
from relaywatch.explain.origin import creator_of
from relaywatch.results import Status

NEVER_CALLED = "it changes only kernels that these inputs never call"
_IN_CONCERT = "kernels changed their results together, and the outputs are still right"


class LoopSteps:
    """`base` is the stage before `stages`, and is known to run."""

    def __init__(self, programs: Programs, base: Stage, stages: Sequence[Stage]) -> None:
        self._programs, self._base, self._stages = programs, base, stages
        self._context = programs.context
        self._calls = _kernel_calls(programs.version(base.position).result)
        self._engines: dict[str, Engine] = {}

    def check(self, history: History) -> dict[int, Outcome]:
        changes: dict[str, dict[int, Kernel | None]] = {}
        for earlier, stage in pairwise([self._base, *self._stages]):
            old, new = earlier.snapshot.kernels, stage.snapshot.kernels
            for name in (*old, *(name for name in new if name not in old)):
                if old.get(name) != new.get(name):
                    changes.setdefault(name, {})[stage.position] = new.get(name)
        called = list(dict.fromkeys(name for name, _ in self._calls if name in changes))
        self._warn_of_uncalled([name for name in changes if name not in called])

        def check_one(name: str) -> dict[int, Outcome]:
            start, samples = self._base.snapshot.kernels[name], self._samples(name)
            self._context.progress.advance(0, f"kernel {name}")
            found, engine = check_kernel(
                self._context, name, start, changes[name], samples, self._programs.device
            )
            self._engines[name] = engine
            self._context.progress.advance(len(self._stages) / len(called), f"kernel {name}")
            return found

        by_kernel = self._context.pool.map(check_one, called, is_heavy=self._programs.is_slow)
        return dict(self._merged(by_kernel, history))

    def _warn_of_uncalled(self, names: list[str]) -> None:
        graph = self._programs.graph(self._base.position) if names else None
        used = {node.op for node in graph.nodes} if graph else set()
        if unchecked := [name for name in names if name in used]:
            self._context.warn(
                f"These inputs never call {', '.join(unchecked[:5])}"
                f"{' and others' if len(unchecked) > 5 else ''}, so those kernels were not checked."
            )

    def _samples(self, name: str) -> Samples:
        places = {call: index for index, (called, call) in enumerate(self._calls) if called == name}

        def swapped() -> tuple[KernelCall, ...]:
            if self._programs.is_slow:
                return tuple(map(_with_other_fill, places))
            run = self._programs.version(self._base.position).run(FRESH, swapped=True)
            twins = [] if isinstance(run, Failure) else _kernel_calls(run)
            if [called for called, _ in twins] == [called for called, _ in self._calls]:
                return tuple(twins[index][1] for index in places.values())
            return tuple(map(_with_other_fill, places))

        return Samples(tuple(places), swapped)

    def _merged(
        self, by_kernel: list[dict[int, Outcome]], history: History
    ) -> Iterator[tuple[int, Outcome]]:
        versions, is_tainted = list(history.versions), history.is_tainted
        if Engine.INTERPRETER in self._engines.values():
            versions = [*versions, self._program_at(self._base)]
        for stage in self._stages:
            found = [
                outcomes[stage.position] for outcomes in by_kernel if stage.position in outcomes
            ]
            outcome = worst(found) if found else skipped(NEVER_CALLED, is_excused=True)
            ran = {Status.ROUNDING, Status.LOSSY, Status.DRIFT} & {item.status for item in found}
            if ran and versions[-1].failure is None:
                after = self._program_at(stage)
                if after.failure is None:
                    drifts = sum(item.status is Status.DRIFT for item in found)
                    outcome = self._carry(outcome, drifts, History(versions, is_tainted), after)
                    versions = [*versions, after]
            elif outcome.status is Status.EXACT:
                total = largest_error(self._programs.original, versions[-1])
                outcome = replace(outcome, error=0.0, total_error=total)
            is_tainted |= outcome.status.is_wrong
            yield stage.position, self._placed(outcome) if outcome.status.is_wrong else outcome

    def _program_at(self, stage: Stage) -> Version:
        kernels = stage.snapshot.kernels
        chosen = {n: kernels[n].run_by(e) for n, e in self._engines.items() if n in kernels}
        return self._programs.version_of(stage.snapshot.with_kernels(chosen), stage.position)

    def _carry(self, outcome: Outcome, drifts: int, history: History, after: Version) -> Outcome:
        budget = self._context.options.budget
        outcome = replace(
            outcome,
            error=largest_error(history.versions[-1], after),
            total_error=largest_error(self._programs.original, after),
        )
        if outcome.status in (Status.ROUNDING, Status.SKIPPED, Status.CRASH) and budget is None:
            return outcome
        comparison = compare(history, after, budget)
        is_wrong = comparison.status.is_wrong
        outcome = replace(outcome, outputs=figures_of(comparison))
        if comparison.status is not Status.EXACT:
            outcome = replace(outcome, exhibits=Exhibits(comparison.telling))
        if budget is not None and outcome.status is not Status.CRASH:
            if is_wrong:
                return replace(outcome, status=Status.DRIFT, reaches_outputs=True)
            if outcome.status is Status.DRIFT:
                reason = f"kernel {outcome.kernel} changed, but the outputs are within {budget}"
                return replace(outcome, status=Status.LOSSY, reason=reason)
        if outcome.status is not Status.DRIFT:
            return outcome
        if drifts > 1 and comparison.status is Status.EXACT and self._is_handed_on(outcome):
            return Outcome(Status.EXACT, _IN_CONCERT, error=0.0, total_error=outcome.total_error)
        return replace(outcome, reaches_outputs=comparison.status is not Status.EXACT)

    def _is_handed_on(self, outcome: Outcome) -> bool:
        """Whether most of the tensor changed, as it does when two kernels agree on a new layout."""
        return outcome.tensor is not None and outcome.tensor.figures.wrong_share > 0.25

    def _placed(self, outcome: Outcome) -> Outcome:
        """The same outcome, in the model's own names."""
        kernel, programs = outcome.kernel, self._programs
        if kernel is None:
            return outcome
        tensor = outcome.tensor
        if kernel == programs.entry:
            names = [parameter.name for parameter in programs.trial.signature.parameters]
            if tensor is not None and tensor.name.startswith("argument "):
                name = names[int(tensor.name.removeprefix("argument "))]
                expression = f"{kernel}({', '.join(other for other in names if other != name)})"
                tensor = replace(tensor, name=name, expression=expression)
            return replace(outcome, tensor=tensor)
        sites = (event.site for event in programs.events(self._base.position, 0))
        site = next((site for site in sites if site.kernel == kernel), None)
        if tensor is not None and site is not None:
            tensor = replace(tensor, name=site.name, expression=site.expression)
        created_by = creator_of(kernel, self._graphs_backwards())
        op = plain_op_name(kernel).rpartition("fused_")[2]
        return replace(outcome, tensor=tensor, op=op, kernel_created_by=created_by)

    def _graphs_backwards(self) -> Iterator[tuple[str | None, Graph]]:
        stages = list(self._programs.stages.values())
        for stage in reversed(stages):
            if stage.position <= self._base.position and not stage.is_loop_level:
                graph = self._programs.graph(stage.position)
                if graph is not None:
                    yield None if stage is stages[0] else stage.pass_name, graph


def _with_other_fill(call: KernelCall) -> KernelCall:
    """Without running the whole program again: only untouched memory is refilled."""
    fill = other_fill(call.fill)

    def refilled(value: Value) -> Value:
        if not isinstance(value, Tensor) or not (value.blob.data == call.fill).all():
            return value
        return replace(value, blob=Blob.of(bytes([fill]) * value.blob.data.size))

    return KernelCall(tuple(map(refilled, call.arguments)), call.places, fill)


def _kernel_calls(run: Run) -> list[tuple[str, KernelCall]]:
    return [item for call in run.calls for item in call.kernel_calls]
