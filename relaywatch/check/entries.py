"""Chooses the functions to run, and decides which of them `inputs` and `reference` are for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from relaywatch.check.context import Context
from relaywatch.check.plan import ModulePlan
from relaywatch.data.signature import Signature
from relaywatch.errors import UsageError
from relaywatch.inputs.fit import UserInputs, fit_inputs, require_known_names
from relaywatch.results import WarningCode


@dataclass(frozen=True)
class Entry:
    """A function to run, and the user's inputs that fit it."""

    number: int  # among the entries of its module
    signature: Signature
    user_inputs: UserInputs
    misfit: UsageError | None = None  # why `inputs` are not for this function
    has_reference: bool = False

    @property
    def name(self) -> str:
        """The function's name."""
        return self.signature.name


def choose_entries(context: Context, plans: Sequence[ModulePlan]) -> list[list[Entry]]:
    """Return the entries of each module. Raises `UsageError` if the options fit none.

    A block may compile several models. The reference is for the first function that `inputs` fit.
    """
    options = context.options
    _require_known_entry(options.entry, [f for plan in plans for f in plan.functions.values()])
    chosen = [_entries_of(context, plan) for plan in plans]
    wanted = [
        (plan, entry)
        for plan, entries in zip(plans, chosen, strict=True)
        for entry in entries
        if options.entry in (None, entry.name)
    ]
    require_known_names(options.inputs, [entry.signature for _, entry in wanted])
    fitting = (
        (plan.original, entry.name)
        for plan, entry in wanted
        if entry.misfit is None and (entry.user_inputs.values or not options.inputs)
    )
    subject = next(fitting, None)
    for _, entry in wanted:
        if entry.misfit is not None and subject is None:
            raise entry.misfit
        if entry.misfit is not None:
            message = f"`inputs` do not fit {entry.signature}, so its inputs were generated."
            context.warnings.add(WarningCode.INPUTS_NOT_USED, message)
    return [
        [replace(entry, has_reference=(plan.original, entry.name) == subject) for entry in entries]
        for plan, entries in zip(plans, chosen, strict=True)
    ]


def fitted_entry(context: Context, number: int, signature: Signature) -> Entry:
    """Return the entry for a function, with as many of the user's inputs as fit it."""
    try:
        return Entry(number, signature, fit_inputs(context.options.inputs, signature))
    except UsageError as error:
        return Entry(number, signature, UserInputs(), misfit=error)


def _entries_of(context: Context, plan: ModulePlan) -> list[Entry]:
    """The function that was asked for, or `main`, or else every public function."""
    wanted, everything = context.options.entry or "main", list(plan.functions.values())
    if plan.is_ignored:
        signatures = []
    elif wanted in plan.functions:
        signatures = [plan.functions[wanted]]
    else:
        signatures = [signature for signature in everything if signature.is_public] or everything
    return [fitted_entry(context, number, item) for number, item in enumerate(signatures)]


def _require_known_entry(entry: str | None, functions: Sequence[Signature]) -> None:
    names = [signature.name for signature in functions]
    if entry is not None and functions and entry not in names:
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(entry, names, 1))
        listed = "; ".join(dict.fromkeys(str(f) for f in functions if f.is_public or not guess))
        raise UsageError(f"Bad `entry`: there is no function {entry!r}.{guess} Found: {listed}")
