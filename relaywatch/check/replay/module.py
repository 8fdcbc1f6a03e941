"""Gathers the real calls of each module, replays them, and says which were left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.context import Context
from relaywatch.check.entries import Entries
from relaywatch.check.plan import ModulePlan
from relaywatch.check.replay.check import ReplayCheck, ReplayResult
from relaywatch.check.replay.driver import CannotAnswer, DoesNotFit, DrivenModule, RunDriver
from relaywatch.check.replay.sequences import CallSequence, Sequences
from relaywatch.data.calls import RecordedCalls
from relaywatch.data.recording import Skip
from relaywatch.errors import UsageError
from relaywatch.results import InputSource, SkipCode, WarningCode


@dataclass
class ModuleCalls:
    """The sequences to replay on one module."""

    sequences: list[CallSequence] = field(default_factory=list)
    made: Counter[str] = field(default_factory=Counter)  # by function, kept or not
    not_recorded: dict[str, Skip] = field(default_factory=dict)  # by function
    driver_problem: Skip | None = None

    def add(
        self, plan: ModulePlan, sequences: Sequences, calls: RecordedCalls, source: InputSource
    ) -> None:
        """Add those of a script's or a driver's calls that are on this module."""
        self.sequences += sequences.of(calls.kept, source)
        for (module, name), count in calls.made.items():
            if module == plan.number and (function := sequences.function_named(name)):
                self.made[function] += count
                if problem := calls.problems.get((module, name)):
                    self.not_recorded[function] = Skip(SkipCode.NOT_RECORDED, problem)


def gather_calls(
    context: Context,
    work: Sequence[tuple[ModulePlan, Entries]],
    recorded: RecordedCalls,
    run_driver: RunDriver | None,
) -> list[ModuleCalls]:
    """Return the calls of each module. Raises `UsageError` if the driver fits none."""
    gathered, misfits, driven = [], [], 0
    for plan, entries in work:
        gathered.append(calls := ModuleCalls())
        if not entries.chosen:
            continue
        sequences = Sequences(context, plan, entries)
        calls.add(plan, sequences, recorded, InputSource.SCRIPT)
        if run_driver is None:
            continue
        module = DrivenModule(context, plan, sequences)
        try:
            run_driver(module)
        except DoesNotFit as error:
            misfits.append(error)
            continue
        except CannotAnswer as error:
            calls.driver_problem = error.why
        if not (module.recorded.made or calls.driver_problem):
            raise UsageError('Bad `driver`: it made no call. Make some, as in vm["main"](x).')
        driven += 1
        calls.add(plan, sequences, module.recorded, InputSource.DRIVER)
    if misfits and not driven:
        raise UsageError(str(misfits[0]))
    return gathered


def replay(context: Context, plan: ModulePlan, calls: ModuleCalls) -> Iterator[ReplayResult]:
    """Yield the result of each sequence, and warn of the calls that could not be replayed."""
    results = [ReplayCheck(context, plan, sequence).run() for sequence in calls.sequences]
    for result, sequence in zip(results, calls.sequences, strict=True):
        if sequence.source is InputSource.DRIVER and not result.inconclusive_reason:
            result.inconclusive_reason = next(iter(result.left_out.values()), None)
        # Calls that may be another module's are expected not to fit.
        guessed = {call.function for call in sequence.misfits if len(call.modules) > 1}
        result.left_out = {n: why for n, why in result.left_out.items() if n not in guessed}
    rest = ReplayResult(inconclusive_reason=calls.driver_problem, left_out=calls.not_recorded)
    for result in [*results, rest]:
        for name, why in result.left_out.items():
            message = f"Some calls of {name} were not replayed: {why.reason.rstrip('.')}."
            context.warnings.add(WarningCode.CALLS_NOT_REPLAYED, message)
        functions = result.functions.items()
        result.functions = {n: replace(f, calls_made=calls.made[n]) for n, f in functions}
        yield result
