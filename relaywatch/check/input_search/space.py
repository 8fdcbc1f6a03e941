"""Decides which of a function's inputs a search may change, given the user's arguments."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.check.entries import Entry
from relaywatch.check.original.baseline import Baseline
from relaywatch.inputs.fit import UserInputs
from relaywatch.inputs.search.space import InputSpace
from relaywatch.inputs.signature_changes import Bindings


def input_space(baseline: Baseline, entry: Entry, bindings: Bindings) -> InputSpace:
    """Return the space to search. Only a thorough search changes the data that the user gave."""
    runner, given = baseline.runner, entry.user_inputs
    program, options = runner.program, runner.context.options
    chosen = {name: n for name, n in options.sizes.items() if name not in options.default_sizes}
    space = InputSpace(
        program.argument_sets,
        UserInputs({}, {**chosen, **entry.chosen_sizes}),
        bindings,
        runner.dataflow(program.start),
        options.seed,
        baseline.style,
    )
    if options.effort != "thorough":
        return replace(space, kept=UserInputs(given.values, {**chosen, **given.sizes}))
    weights = {at: value for at, value in given.values.items() if at not in space.data_parameters}
    return replace(space, kept=replace(space.kept, values=weights))
