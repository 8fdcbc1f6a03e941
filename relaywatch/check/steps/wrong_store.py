"""Adds to the outcome of a wrong kernel the first store that gives a wrong value."""

from __future__ import annotations

from dataclasses import replace

from relaywatch.check.context import Context
from relaywatch.check.steps.outcome import Outcome
from relaywatch.data.execution import KernelCall
from relaywatch.data.snapshot import Engine, Kernel
from relaywatch.data.tensors import Tensor
from relaywatch.execute.jobs import FindWrongStore
from relaywatch.results import WrongStore

_MOST_ELEMENTS = 100_000  # of a call. A larger one would reach the interpreter's limit on stores.
_SECONDS = 60.0


def with_wrong_store(
    context: Context, outcome: Outcome, before: Kernel, after: Kernel, call: KernelCall
) -> Outcome:
    """Return the outcome with its `store`, if the interpreter sees the same fault."""
    compared = outcome.compared_values.compared if outcome.compared_values else ()
    wrong = compared[0].ruling.wrong if compared else None
    if wrong is None or outcome.argument is None or after.engine is Engine.CODEGEN:
        return outcome
    if call.elements > _MOST_ELEMENTS:
        return outcome
    job = FindWrongStore((before, after), call, outcome.argument, Tensor.of(wrong))
    store = context.pool.ask(job, _SECONDS)
    return replace(outcome, store=store) if isinstance(store, WrongStore) else outcome
