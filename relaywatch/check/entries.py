"""Chooses the functions to run, and decides which of them `inputs` and `reference` are for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from typing import TypeAlias

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.plan import ModulePlan
from relaywatch.check.public_functions import other_public_functions
from relaywatch.data.operator_calls import Witness
from relaywatch.data.recording import Skip
from relaywatch.data.signature import Signature
from relaywatch.errors import UsageError
from relaywatch.frameworks.source import SourceModel
from relaywatch.inputs.fit import UserInputs, fit_inputs, require_known_names
from relaywatch.inputs.fit_shapes import fit_shapes, require_known_shapes
from relaywatch.results import SkipCode, WarningCode

# Takes the numbers of a module and of its entry function, that function's name, and the witness.
KeepWitness: TypeAlias = Callable[[int, int, str, Witness], None]
_NOT_CHANGED = Skip(SkipCode.NOT_CHANGED, "no pass changed it")
_NOT_CHOSEN = Skip(SkipCode.NOT_CHOSEN, "it is not the `entry`")


@dataclass(frozen=True)
class Entry:
    """A function to run, and the user's inputs that fit it."""

    number: int  # among the entries of its module
    signature: Signature
    changes: Sequence[ChangedStep]  # those that have it; the first is its baseline
    user_inputs: UserInputs
    misfit: UsageError | None = None  # why `inputs` are not for this function
    has_reference: bool = False
    is_secondary: bool = False  # it is run only because a pass changed it
    imported: SourceModel | None = None  # the model that it was imported from
    keep_witness: Callable[[Witness], None] | None = None
    chosen_sizes: Mapping[str, int] = field(default_factory=dict)  # by `shape`

    @property
    def name(self) -> str:
        """The function's name."""
        return self.signature.name


@dataclass(frozen=True)
class Entries:
    """A module's functions to run, and why each other public function is not run."""

    chosen: Sequence[Entry] = ()
    left_out: Mapping[str, Skip] = field(default_factory=dict)


def choose_entries(
    context: Context, plans: Sequence[ModulePlan], keep_witness: KeepWitness | None = None
) -> list[Entries]:
    """Return the entries of each module. Raises `UsageError` if the options fit none.

    A block may compile several models. The reference is for the first function that `inputs` fit.
    """
    options = context.options
    _require_known_entry(options.entry, [f for plan in plans for f in plan.functions.values()])
    chosen = [_entries_of(context, plan) for plan in plans]
    wanted = [
        (plan, entry)
        for plan, entries in zip(plans, chosen, strict=True)
        for entry in entries.chosen
        if options.entry in (None, entry.name) and entry.changes[0].position == 0
    ]
    # A schedule that no pass was given is often of one kernel, taken out of another module.
    wanted = [pair for pair in wanted if not pair[0].is_only_scheduled] or wanted
    require_known_names(options.inputs, [entry.signature for _, entry in wanted])
    require_known_shapes(options.shapes, [entry.signature for _, entry in wanted])
    fitting = (
        (plan.original, entry.name)
        for plan, entry in wanted
        if entry.misfit is None and (entry.user_inputs.values or not options.inputs)
    )
    subject = next(fitting, None)
    for _, entry in wanted:
        if entry.is_secondary:
            continue
        if entry.misfit is not None and subject is None:
            raise entry.misfit
        if entry.misfit is not None:
            what = "`inputs` do" if options.inputs else "`shape` does"
            message = f"{what} not fit {entry.signature}, so its inputs were generated."
            context.warnings.add(WarningCode.INPUTS_NOT_USED, message)

    def completed(plan: ModulePlan, entry: Entry) -> Entry:
        return replace(
            entry,
            has_reference=(plan.original, entry.name) == subject,
            imported=plan.models.get(entry.name),
            keep_witness=keep_witness
            and partial(keep_witness, plan.number, entry.number, entry.name),
        )

    return [
        replace(entries, chosen=[completed(plan, entry) for entry in entries.chosen])
        for plan, entries in zip(plans, chosen, strict=True)
    ]


def fitted_entry(
    context: Context, number: int, signature: Signature, changes: Sequence[ChangedStep]
) -> Entry:
    """Return the entry for a function, with as many of the user's inputs as fit it."""
    sizes: dict[str, int] = {}
    try:
        sizes = fit_shapes(context.options.shapes, signature)
        given = fit_inputs(context.options.inputs, signature, sizes)
    except UsageError as error:
        return Entry(number, signature, changes, UserInputs({}, sizes), error, chosen_sizes=sizes)
    return Entry(number, signature, changes, given, chosen_sizes=sizes)


def _entries_of(context: Context, plan: ModulePlan) -> Entries:
    """The function that was asked for; or else `main` and each public one that a pass changed.

    A module with neither has all its public functions run.
    """
    if plan.is_ignored:
        return Entries()
    wanted, everything = context.options.entry or "main", list(plan.functions.values())
    if wanted in plan.functions:
        signatures = [plan.functions[wanted]]
    else:
        signatures = [signature for signature in everything if signature.is_public] or everything
    chosen = [fitted_entry(context, n, item, plan.changes) for n, item in enumerate(signatures)]
    left_out = {}
    for other in other_public_functions(context, plan, [item.name for item in signatures]):
        if context.options.entry in plan.functions:
            left_out[other.signature.name] = _NOT_CHOSEN
        elif other.is_changed:
            entry = fitted_entry(context, len(chosen), other.signature, other.changes)
            chosen.append(replace(entry, is_secondary=True))
        elif len(rest := plan.changes[plan.changes.index(other.changes[-1]) :]) > 1:
            left_out[other.signature.name] = Skip(SkipCode.REMOVED, f"{rest[1].label} removes it")
        else:
            left_out[other.signature.name] = _NOT_CHANGED
    return Entries(chosen, left_out)


def _require_known_entry(entry: str | None, functions: Sequence[Signature]) -> None:
    names = [signature.name for signature in functions]
    if entry is not None and functions and entry not in names:
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(entry, names, 1))
        listed = "; ".join(dict.fromkeys(str(f) for f in functions if f.is_public or not guess))
        raise UsageError(f"Bad `entry`: there is no function {entry!r}.{guess} Found: {listed}")
