"""Chooses the inputs on which the original is compared with its framework, and runs it on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from relaywatch.check.executions.runner import FunctionRunner
from relaywatch.data.dtypes import is_float
from relaywatch.data.execution import Run
from relaywatch.data.graph import ValueConstraint
from relaywatch.data.tensors import Array, Tensor
from relaywatch.frameworks.source import CannotCompare, SourceModel
from relaywatch.inputs.argument_sets import ArgumentSets, make_argument_sets
from relaywatch.inputs.fit import UserInputs
from relaywatch.inputs.generate import CannotGenerate, Style
from relaywatch.inputs.signature_changes import Bindings
from relaywatch.results import InputSource


def runs_to_compare(
    runner: FunctionRunner, model: SourceModel, was_accepted: Callable[[], bool]
) -> Iterator[FunctionRunner]:
    """Yield runs of the original with the model's own weights, starting with the baseline's inputs.

    The model's example follows if integers were generated, since only it has realistic ones.
    Plainer values come last, for as long as the framework has accepted none.
    """
    sets = _with_values(runner.program.argument_sets, _own_weights(runner, model))
    yield from _run(runner, sets)
    if sets.is_searched:
        return
    parameters = sets.signature.parameters
    has_integers = any(not is_float(parameters[at].type.dtype) for at in sets.generated)
    is_free = sets.generated and InputSource.GIVEN not in sets.sources.values()
    if model.examples and is_free and (has_integers or not was_accepted()):
        places = {at: p.name for at, p in enumerate(parameters) if p.name in model.examples}
        examples = {at: Tensor.of(model.examples[name]) for at, name in places.items()}
        yield from _run(runner, _with_values(sets, examples))
    kept = UserInputs({at: v for at, v in enumerate(sets.inputs[0]) if at not in sets.generated})
    anything, sizes = [ValueConstraint()] * len(parameters), (sets.sizes[0], sets.sizes[-1])
    for style in (Style(gentle=True), Style(least_integers=True)):
        if sets.generated and not was_accepted():
            with suppress(CannotGenerate):
                seed = runner.context.options.seed
                plainer = make_argument_sets(
                    sets.signature, kept, Bindings(), anything, seed, style, sizes
                )
                yield from _run(runner, replace(plainer, sources=sets.sources))


def model_inputs(sets: ArgumentSets, call: int, model: SourceModel) -> dict[str, Array]:
    """Return the arguments of one call by the model's names, without its weights."""
    arrays: dict[str, Array] = {}
    for at, value in enumerate(sets.inputs[call]):
        name = sets.signature.parameters[at].name
        if not isinstance(value, Tensor):
            continue
        if model.inputs is None and not _is_weight(sets, at):
            arrays[str(len(arrays))] = value.array
        elif model.inputs is not None and name in model.inputs:
            arrays[model.inputs[name]] = value.array
    return {**model.unused, **arrays}


def _is_weight(sets: ArgumentSets, at: int) -> bool:
    """Relay does not mark its weights, but they are what the build binds."""
    parameter = sets.signature.parameters[at]
    is_bound = sets.signature.is_called_by_name and sets.sources.get(at) is InputSource.MODULE
    return parameter.is_weight or is_bound


def _own_weights(runner: FunctionRunner, model: SourceModel) -> dict[int, Tensor]:
    """The model's weights, in place of any others that the user or a pass has given the module."""
    sets, weights = runner.program.argument_sets, {}
    for at, parameter in enumerate(sets.signature.parameters):
        if model.inputs is None and not _is_weight(sets, at):
            continue
        if (weight := model.weights.get(parameter.name)) is not None:
            weights[at] = weight
        elif model.inputs is None and at in sets.generated:
            raise CannotCompare(f"it has no weight for {parameter.name}. Give that in `inputs`")
    return weights


def _with_values(sets: ArgumentSets, values: Mapping[int, Tensor]) -> ArgumentSets:
    inputs = tuple(tuple(values.get(at, v) for at, v in enumerate(call)) for call in sets.inputs)
    return replace(sets, inputs=inputs, generated=sets.generated - values.keys())


def _run(runner: FunctionRunner, sets: ArgumentSets) -> Iterator[FunctionRunner]:
    """Yields the original's run on these inputs, unless it fails."""
    if sets.inputs == runner.program.argument_sets.inputs:
        yield runner
        return
    program = replace(runner.program, argument_sets=sets, usual_seconds=None)
    if isinstance(run := program.run_checking_operators(program.start), Run):
        program = program.checking(run.operators.replaced)
    if not isinstance(run, Run) or program.device is not None:
        run = program.run(program.start)
    if isinstance(run, Run):
        yield FunctionRunner.after_baseline(program, run)
