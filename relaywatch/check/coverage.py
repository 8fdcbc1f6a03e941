"""Gathers what the runs of each function covered into the report's `Coverage`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from relaywatch.check.input_search import SearchResult
from relaywatch.check.original.baseline import Baseline
from relaywatch.check.original.reference import Compared
from relaywatch.check.plan import ModulePlan
from relaywatch.data.operator_checks import OperatorChecks
from relaywatch.data.operators import Operator
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature, Sizes
from relaywatch.results import Coverage, FunctionCoverage, InputSource


def function_run(plan: ModulePlan, baseline: Baseline, compared: Compared) -> FunctionCoverage:
    """Return the coverage of a function that was run on its ordinary inputs."""
    sets = baseline.runner.program.argument_sets
    signature = sets.signature
    return replace(
        _function_run(plan, signature, sets.sizes, baseline.operators),
        calls=len(set(sets.inputs)),
        inputs={signature.parameters[at].name: sets.sources[at] for at in sorted(sets.sources)},
        compared_with=compared.names,
        compared_share=compared.share,
    )


def function_replayed(
    plan: ModulePlan,
    signature: Signature,
    sizes: Sequence[Sizes],
    source: InputSource,
    operators: OperatorChecks,
) -> FunctionCoverage:
    """Return the coverage of a function whose real calls, at these sizes, were replayed."""
    coverage = _function_run(plan, signature, sizes, operators)
    return replace(coverage, replayed=len(sizes), replayed_from=source)


def _function_run(
    plan: ModulePlan, signature: Signature, sizes: Sequence[Sizes], operators: OperatorChecks
) -> FunctionCoverage:
    return FunctionCoverage(
        signature.name,
        plan.number,
        sizes={s: tuple(sorted({each[s] for each in sizes})) for s in signature.symbols},
        operators_compared=_short_names(operators.compared),
        operators_not_compared=_short_names(operators.seen - operators.compared),
        operators_wrong=_short_names({each.operator.name for each in operators.wrong}),
    )


def with_replay(coverage: FunctionCoverage, replay: FunctionCoverage) -> FunctionCoverage:
    """Return a function's coverage with what a replay of its real calls added."""
    if coverage.skip_code is not None:
        return replay
    symbols = {**coverage.sizes, **replay.sizes}
    sizes = {s: {*coverage.sizes.get(s, ()), *replay.sizes.get(s, ())} for s in symbols}
    return replace(
        coverage,
        sizes={symbol: tuple(sorted(tried)) for symbol, tried in sizes.items()},
        operators_wrong=tuple(sorted({*coverage.operators_wrong, *replay.operators_wrong})),
        replayed=coverage.replayed + replay.replayed,
        calls_made=replay.calls_made,
        replayed_from=replay.replayed_from,
    )


def with_search(coverage: FunctionCoverage, search: SearchResult) -> FunctionCoverage:
    """Return a function's coverage with what a search of its inputs added."""
    sizes = {
        symbol: tuple(sorted({*usual, *(each[symbol] for each in search.sizes)}))
        for symbol, usual in coverage.sizes.items()
    }
    wrong = _short_names(each.op for each in search.outcomes.values() if each.op and each.operator)
    return replace(
        coverage,
        sizes=sizes,
        searched=len(search.sizes),
        never_held=search.never_held,
        operators_wrong=tuple(sorted({*coverage.operators_wrong, *wrong})),
    )


def _short_names(operators: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(Operator(name).short_name for name in operators))


def function_not_run(plan: ModulePlan, name: str, why: Skip) -> FunctionCoverage:
    """Return the coverage of a function that was not run."""
    return FunctionCoverage(name, plan.number, why.code, why.reason)


def module_coverage(
    plan: ModulePlan, functions: Iterable[FunctionCoverage], called: frozenset[str]
) -> Coverage:
    """Return a module's coverage. `called` are the kernels that any of its functions called."""
    kernels = list(plan.changes[-1].snapshot.kernels) if plan.changes else []
    return Coverage(
        tuple(functions),
        tuple(name for name in kernels if name in called),
        tuple(name for name in kernels if name not in called),
    )


def joined(modules: Sequence[Coverage]) -> Coverage:
    """Return the coverage of several modules together."""
    return Coverage(
        tuple(function for each in modules for function in each.functions),
        tuple(name for each in modules for name in each.kernels_run),
        tuple(name for each in modules for name in each.kernels_not_run),
        tuple(name for each in modules for name in each.kernels_simulated),
    )
