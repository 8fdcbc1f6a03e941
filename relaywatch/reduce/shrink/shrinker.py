"""Runs the phases of shrinking in order: operators, shapes, values, then passes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from relaywatch.data.recording import RecordedStep
from relaywatch.data.signature import Parameter
from relaywatch.process.child import TaskFailed
from relaywatch.reduce.oracle import REPEATS, Oracle, OutOfTime
from relaywatch.reduce.replay import tasks
from relaywatch.reduce.replay.saved_run import SavedRun
from relaywatch.reduce.shrink.calls import shrink_calls
from relaywatch.reduce.shrink.graph import GraphShrinker
from relaywatch.reduce.shrink.sizes import SizeShrinker, fix_symbolic_sizes
from relaywatch.reduce.shrink.values import simplify_values
from relaywatch.results import FindingKind, StepKind

_FEW_OPERATORS = 12  # shapes and values are tried one by one, which is too slow for a larger graph


@dataclass
class Shrinking:
    """What there is to tell about shrinking. The smallest case itself is the oracle's `best`."""

    notes: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)  # such as "fails at batch 2, not at 1"
    stopped_early: bool = False


def shrink(run: SavedRun, oracle: Oracle, on_phase: Callable[[str], None]) -> Shrinking:
    """Shrink the oracle's best case until nothing helps, time runs out, or Ctrl-C is pressed."""
    shrinker = _Shrinker(run, oracle, on_phase)
    try:
        shrinker.shrink()
    except OutOfTime:
        shrinker.result.stopped_early = True
    except KeyboardInterrupt:
        shrinker.result.stopped_early = True
        oracle.runner.recover()
    return shrinker.result


class _Shrinker:
    def __init__(self, run: SavedRun, oracle: Oracle, on_phase: Callable[[str], None]) -> None:
        self._run, self._oracle, self._on_phase = run, oracle, on_phase
        self._needs_whole_model = run.step_kind is StepKind.INPUT
        self.result = Shrinking()

    def shrink(self) -> None:
        oracle = self._oracle
        oracle.is_flaky |= (
            self._run.finding.kind is FindingKind.RACE and not oracle.best.is_simulated
        )
        oracle.repeat(1)
        if oracle.best.case.calls:
            self._on_phase("dropping calls")
            shrink_calls(oracle)
            self.result.notes.append("The failure needs state, so its functions were not cut.")
            self._drop_passes()
            return
        self._on_phase("cutting operators")
        if not oracle.best.case.is_kernel:
            self._cut()
        if self._needs_whole_model:
            self.result.notes.append(
                "Only dead code was cut, since the reference fits only the whole model."
            )
            return
        with suppress(TaskFailed):
            if len(oracle.runner.operators(oracle.best.case) or ()) <= _FEW_OPERATORS:
                self._on_phase("shrinking shapes")
                sizes = SizeShrinker(oracle, [parameter.name for parameter in self._parameters()])
                sizes.shrink()
                self.result.needs = sizes.needs()
                self._on_phase("simplifying values")
                simplify_values(oracle)
        self._on_phase("dropping passes")
        self._drop_passes()
        oracle.repeat(REPEATS)

    def _cut(self) -> None:
        try:
            dims = [dim for parameter in self._parameters() for dim in parameter.type.dims or ()]
            if not all(isinstance(dim, int) for dim in dims):
                fix_symbolic_sizes(self._oracle)
            shrinker = GraphShrinker(self._oracle)
        except TaskFailed as failure:
            self.result.notes.append(f"The graph was not cut, since {failure.reason}.")
            return
        if self._needs_whole_model:
            shrinker.drop_dead_code()
        else:
            shrinker.shrink()

    def _drop_passes(self) -> None:
        """Start from the latest module whose text parses back."""
        oracle, best = self._oracle, self._oracle.best
        passes = best.case.passes
        steps = best.recorded.steps[: best.finding.step - 1]
        results = {s.pass_name: s.snapshot for s in steps if isinstance(s, RecordedStep)}
        for count in reversed(range(1, len(passes))):
            snapshot = results.get(passes[count - 1].name)
            with suppress(TaskFailed):
                if snapshot is None or oracle.server.call(tasks.listing, snapshot) is None:
                    continue
                if oracle.accepts(replace(best.case, snapshot=snapshot, passes=passes[count:])):
                    return

    def _parameters(self) -> tuple[Parameter, ...]:
        case = self._oracle.best.case
        signatures = self._oracle.runner.signatures(case.snapshot)
        return signatures[case.entry].parameters if signatures else ()
