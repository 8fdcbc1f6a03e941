"""Finds inputs on which the first snapshot runs well. The later ones are compared with that run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep, FunctionProgram
from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.check.executions.undefined import CHECKED, Undefined
from relaywatch.check.gpu.host_crosscheck import with_unscheduled_on_host
from relaywatch.check.gpu.simulator_budget import fitted_to_calls
from relaywatch.check.memory_budget import fit_to_machine
from relaywatch.check.original.sanity import defined_share, finite_share
from relaywatch.check.original.stray_reads import suspected_stray_reads
from relaywatch.check.steps.outcome import baseline_skip
from relaywatch.data.device import Device
from relaywatch.data.execution import Run
from relaywatch.data.graph import Graph, ValueConstraint
from relaywatch.data.operator_checks import OperatorChecks
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature, Sizes
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.inputs.argument_sets import call_sizes, free_symbols, make_argument_sets
from relaywatch.inputs.constraints import parameter_constraints
from relaywatch.inputs.fit import UserInputs
from relaywatch.inputs.generate import CannotGenerate, Style, styles_to_try
from relaywatch.inputs.shapes import fitted_sizes, shapes_hold
from relaywatch.inputs.signature_changes import ArgumentMap, Bindings
from relaywatch.results import SkipCode, WarningCode

_LEAST_DEFINED = 0.25
_WORTH_OTHER_INPUTS = (
    FailureKind.RAISED,
    FailureKind.DIED,
    FailureKind.DEVICE_FAULT,
    FailureKind.OUT_OF_BOUNDS,
)
_MAY_BE_MADE_UP = (FailureKind.UNSUPPORTED, FailureKind.NOT_BUILT)
_MAY_BE_THE_DEFINITIONS = (
    FailureKind.NOT_BUILT,
    FailureKind.OWN_ERROR,
    FailureKind.OUT_OF_MEMORY,
    FailureKind.UNSUPPORTED,
)


@dataclass(frozen=True)
class Baseline:
    """A first snapshot that has run. `undefined` is set if it was seen to rely on a stray read."""

    runner: FunctionRunner
    undefined: Undefined | None
    operators: OperatorChecks = field(default_factory=OperatorChecks)
    style: Style = field(default_factory=Style)  # of its generated inputs

    @staticmethod
    def of(program: FunctionProgram, run: Run) -> Baseline:
        """Make the runner for a plain run, and look for stray reads."""
        runner = FunctionRunner.after_baseline(program, run)
        return Baseline(runner, suspected_stray_reads(runner))


def run_baseline(
    context: Context,
    changes: Sequence[ChangedStep],
    maps: Mapping[int, ArgumentMap],
    bindings: Bindings,
    user_inputs: UserInputs,
    device: Device | None,
) -> Baseline | Skip:
    """Run `changes[0]` on each style of generated inputs, until its results are defined and finite.

    Returns the baseline for the style that came closest, or why none would run.
    """
    first, signature = changes[0], maps[changes[0].position].signature
    given = replace(user_inputs, sizes={**context.options.sizes, **user_inputs.sizes})
    _warn_of_overridden_inputs(context, given, bindings, maps[first.position])
    graph = context.dataflow(first.snapshot, signature.name)
    anything = [ValueConstraint()] * len(signature.parameters)
    constraints = parameter_constraints(graph) if graph else anything
    by_position, seed = {change.position: change for change in changes}, context.options.seed
    scored: list[tuple[float, Baseline]] = []
    failures: list[Failure] = []
    for style in styles_to_try(signature, given.sizes):
        sizes = call_sizes(signature, given, bindings, style)
        sizes = _fitted(signature, graph, sizes, free_symbols(signature, given, bindings))
        if refusal := fit_to_machine(context, changes, signature, sizes, device):
            if scored or failures:
                continue
            return refusal
        try:
            sets = make_argument_sets(signature, given, bindings, constraints, seed, style, sizes)
        except CannotGenerate as error:
            return Skip(SkipCode.NO_INPUTS, str(error))
        context.progress.advance(0, "the original")
        calls = [(signature.name, each) for each in sizes]
        fitted = fitted_to_calls(context, device, first.snapshot, calls)
        program = FunctionProgram(context, by_position, maps, sets, fitted)
        found = first_run(program)
        if isinstance(found, Failure) and found.kind in _MAY_BE_MADE_UP and not signature.is_kernel:
            found = _with_stand_ins(program) or found
        if isinstance(found, Failure):
            failures.append(found)
            may_help = signature.has_untyped_tensor or found.kind in _WORTH_OTHER_INPUTS
            if not (sets.generated and may_help):
                break
            continue
        scored.append((_score(found), replace(found, style=style)))
        if scored[-1][0] == 1 or not sets.generated:
            break
    if scored:
        return max(scored, key=lambda pair: pair[0])[1]
    subject = f"the result of {first.pass_name}" if first.position else "the original"
    where = f" (kernel {failures[0].kernel})" if failures[0].kernel else ""
    return baseline_skip(failures[0], f"{subject} could not be run{where}")


def _with_stand_ins(program: FunctionProgram) -> Baseline | None:
    found = first_run(replace(program, stand_ins=frozenset()))
    return found if isinstance(found, Baseline) and found.runner.program.stand_ins else None


def _fitted(
    signature: Signature, graph: Graph | None, sizes: tuple[Sizes, Sizes], free: Sequence[str]
) -> tuple[Sizes, Sizes]:
    """Sizes at which the shapes hold. Both calls have the same weights, and so their sizes."""
    first = fitted_sizes(signature, graph, sizes[0], free)
    own = [symbol for symbol in free if sizes[0][symbol] != sizes[1][symbol]]
    second = fitted_sizes(signature, graph, {**first, **{s: sizes[1][s] for s in own}}, own)
    return first, second if shapes_hold(signature, graph, second) else first


def _score(baseline: Baseline) -> float:
    """Is 1 if its inputs are good enough. Gentler ones test less, so some may be undefined."""
    if baseline.undefined:
        return -1
    return finite_share(baseline.runner) * min(1, defined_share(baseline.runner) / _LEAST_DEFINED)


def first_run(program: FunctionProgram) -> Baseline | Failure:
    """Run the baseline, and compare its operators with their definitions."""
    run, operators = program.run_checking_operators(program.start), OperatorChecks()
    if isinstance(run, Run):
        program, operators = program.checking(run.operators.replaced), run.operators
    # A kernel raises if an operator's lowering has another shape than the probe after it declares.
    may_be_ours = isinstance(run, Failure) and (
        run.kind is FailureKind.RAISED or (run.kind in _MAY_BE_THE_DEFINITIONS and not run.kernel)
    )
    if may_be_ours or program.device is not None:
        run = program.run(program.start)
    found = _with_other_ways(program, run)
    return found if isinstance(found, Failure) else replace(found, operators=operators)


def _with_other_ways(program: FunctionProgram, run: Run | Failure) -> Baseline | Failure:
    """If the plain run has failed, tries other ways to run the baseline.

    They are unscheduled kernels on the CPU, checked reads, and the interpreter. The failure may be
    RelayWatch's fault and not the module's.
    """
    if isinstance(run, Failure) and run.kind is not FailureKind.DISCONNECTED:
        why = f"on {program.device} the original {run.reason}"
        program, run = with_unscheduled_on_host(program, why) or (program, run)
    if isinstance(run, Failure) and run.kind is FailureKind.DIED and program.start == 0:
        checked = program.run(program.start, CHECKED)
        if isinstance(checked, Run) and (baseline := Baseline.of(program, checked)).undefined:
            return baseline  # whose stray read explains the death
    if isinstance(run, Failure) and run.kernel in program.changes[program.start].snapshot.kernels:
        # The kernel may be sound, and broken by the minimal lowering that every snapshot gets.
        interpreting = replace(program, interpreted=frozenset({str(run.kernel)}))
        if isinstance(interpreted := interpreting.run(program.start), Run):
            return Baseline.of(interpreting, interpreted)
    return run if isinstance(run, Failure) else Baseline.of(program, run)


def _warn_of_overridden_inputs(
    context: Context, given: UserInputs, bindings: Bindings, first: ArgumentMap
) -> None:
    for index, value in bindings.values.items():
        if given.values.get(index, value) != value:
            name = first.signature.parameters[index].name
            message = f"A pass binds {name}, so its value replaces the given input."
            context.warnings.add(WarningCode.INPUTS_NOT_USED, message)
    for name, size in bindings.sizes.items():
        if given.sizes.get(name, size) != size:
            context.warnings.add(
                WarningCode.INPUTS_NOT_USED,
                f"A pass binds {name} to {size}, which the given inputs do not fit, so inputs "
                "were generated instead.",
            )
