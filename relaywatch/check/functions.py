"""Checks all that can be run of one module: its real calls, its functions, and other kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from relaywatch.check.context import Context
from relaywatch.check.coverage import function_not_run, module_coverage, with_replay
from relaywatch.check.entries import Entries, Entry
from relaywatch.check.function import FunctionCheck, FunctionResult
from relaywatch.check.lone_kernels import check_lone_kernels
from relaywatch.check.plan import ModulePlan
from relaywatch.check.replay.check import ReplayResult
from relaywatch.check.replay.module import ModuleCalls, replay
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.recording import Skip
from relaywatch.results import Coverage, SkipCode, Status

NOT_REACHED = Skip(SkipCode.INTERNAL_ERROR, "it was not reached")
_NO_FUNCTION = Skip(SkipCode.NO_FUNCTION, "the module has no function that can be run")


@dataclass
class FunctionResults:
    """The results of one module. `waiting` are the functions that need calls that nothing made."""

    plan: ModulePlan
    replays: list[ReplayResult]
    left_out: dict[str, Skip]
    by_function: dict[str, FunctionResult] = field(default_factory=dict)
    waiting: dict[str, list[str]] = field(default_factory=dict)  # with the objects that they take
    lone_kernels: FunctionResult = field(default_factory=FunctionResult)

    def outcomes(self) -> dict[int, list[Outcome]]:
        """Return all that was found about each step, that of the real calls first."""
        found: dict[int, list[Outcome]] = defaultdict(list)
        for name, result in self.by_function.items():
            for position, outcome in result.outcomes.items():
                found[position].append(replace(outcome, function=name))
        for result in reversed(self.replays):
            for position, outcome in result.outcomes.items():
                found[position].insert(0 if position else len(found[0]), outcome)
        for position, outcome in self.lone_kernels.outcomes.items():
            found[position].append(outcome)
        return found

    def behind(self, outcome: Outcome, position: int) -> FunctionResult | None:
        """Return the result that a step's outcome came from, if that is known."""
        replays = (result for result in self.replays if result.outcomes.get(position) is outcome)
        return next(replays, self.by_function.get(outcome.function or ""))

    @property
    def kernels_called(self) -> frozenset[str]:
        """The kernels that have run."""
        results = [*self.replays, *self.by_function.values(), self.lone_kernels]
        return frozenset().union(*(result.kernels_called for result in results))

    def inconclusive_reason(self) -> Skip | None:
        """Return why the module is not clean, even if no step is wrong."""
        for replayed in self.replays:
            if why := replayed.inconclusive_reason or _unchecked_end(self.plan, replayed.outcomes):
                return why
        if self.waiting:
            return Skip(SkipCode.NO_INPUTS, self._what_a_driver_would_add())
        for name, result in self.by_function.items():
            if why := result.inconclusive_reason or _unchecked_end(self.plan, result.outcomes):
                if len(self.by_function) == 1:
                    return why
                remedy = "To check one function alone, give `entry`"
                return Skip(why.code, f"in {name}, {why.reason.rstrip('.')}. {remedy}")
        return None if self.by_function or any(r.functions for r in self.replays) else _NO_FUNCTION

    def _what_a_driver_would_add(self) -> str:
        names = sorted(self.waiting)
        objects = ", ".join(dict.fromkeys(p for name in names for p in self.waiting[name]))
        unused = len(self.coverage().kernels_not_run)
        kernels = f", and up to {unused} more kernels" if unused > 1 else ""
        return (
            f"no call was seen that makes the objects that some functions take ({objects}). "
            f"Calls on the built module inside the watch, or a `driver`, would add "
            f"{', '.join(names)}{kernels}"
        )

    def coverage(self) -> Coverage:
        """Return what the results cover."""
        plan = self.plan
        functions = {
            name: result.coverage
            or function_not_run(plan, name, result.inconclusive_reason or NOT_REACHED)
            for name, result in self.by_function.items()
        }
        functions |= {
            name: function_not_run(plan, name, why) for name, why in self.left_out.items()
        }
        for result in self.replays:
            for name, found in result.functions.items():
                functions[name] = (
                    with_replay(functions[name], found) if name in functions else found
                )
        return module_coverage(plan, functions.values(), self.kernels_called)


def check_functions(
    context: Context, plan: ModulePlan, entries: Entries, calls: ModuleCalls
) -> FunctionResults:
    """Replay the real calls, and run on generated inputs each entry that needs no object."""
    results = FunctionResults(plan, list(replay(context, plan, calls)), dict(entries.left_out))
    replayed = {name for result in results.replays for name in result.functions}
    makers = {name for result in results.replays for name in result.without_results}
    problems = {name: why for result in results.replays for name, why in result.left_out.items()}
    each = replace(context, uses={}) if len(entries.chosen) > 1 else context
    for entry in entries.chosen:
        name, objects = entry.name, _objects_needed(entry)
        if name in replayed and (objects or name in makers):
            continue
        if objects and name in problems:
            why = Skip(problems[name].code, f"its calls were not replayed: {problems[name].reason}")
            results.by_function[name] = FunctionResult(inconclusive_reason=why)
        elif objects:
            results.waiting[name] = objects
            reason = f"it takes {', '.join(objects)}, which only other calls can make"
            results.left_out[name] = Skip(SkipCode.NO_INPUTS, reason)
        else:
            results.by_function[name] = FunctionCheck(each, plan, entry).run()
    is_partial = results.waiting or any(r.coverage is None for r in results.by_function.values())
    if is_partial or any(result.has_state for result in results.replays):
        results.lone_kernels = check_lone_kernels(context, plan, results.kernels_called)
    return results


def _objects_needed(entry: Entry) -> list[str]:
    """The parameters that are objects, and have no value in `inputs`."""
    return [
        parameter.name
        for index, parameter in enumerate(entry.signature.parameters)
        if index not in entry.user_inputs.values
        and not entry.signature.is_kernel
        and any(leaf.kind == "opaque" for leaf in parameter.type.leaves())
    ]


def _unchecked_end(plan: ModulePlan, outcomes: Mapping[int, Outcome]) -> Skip | None:
    """Why the last snapshot was not executed, if it was not."""
    for change in reversed(plan.changes):
        outcome = outcomes.get(change.position)
        if outcome is not None and not outcome.is_harmless_skip:
            if outcome.status is not Status.SKIPPED or outcome.skip_code is None:
                return None
            return Skip(outcome.skip_code, f"the last snapshot was not run: {outcome.reason}")
    return None
