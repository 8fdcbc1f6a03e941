"""Gives `explain/diff` what it needs to say what each step did, once the outcomes are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from relaywatch.check.context import Context
from relaywatch.check.module import CheckedStep
from relaywatch.data.graph import Graph
from relaywatch.data.snapshot import GraphSource, Kernel, Snapshot
from relaywatch.errors import brief
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import PrintIR
from relaywatch.explain.diff.build import DiffBuilder, StepFacts
from relaywatch.results import StepDiff, WarningCode


def diffs_of(
    context: Context, entries: Sequence[str], steps: Sequence[CheckedStep], first_index: int
) -> dict[int, StepDiff]:
    """Return the diffs of one module's steps, by their index in the report."""
    builder, diffs = DiffBuilder(_WorkerReader(context), entries), {}
    for index, step in enumerate(steps, first_index):
        try:
            if diff := builder.diff(_facts(index, step)):
                diffs[index] = diff
        except InterruptedError:
            raise
        except Exception as error:  # a fault in a diff must not cost the verdict
            context.warnings.add(
                WarningCode.INTERNAL_ERROR,
                f"No diff of {step.recorded.pass_name} could be made, which is a bug in RelayWatch "
                f"({brief(error)}). The verdict stands.",
            )
    return diffs


def _facts(index: int, step: CheckedStep) -> StepFacts:
    outcome, values = step.outcome, step.outcome.compared_values
    # A kernel's wrong argument is shown under the name that it has in the model.
    names = {outcome.tensor.figures.name: outcome.tensor.name} if outcome.tensor else {}
    masks = {
        names.get(item.slot.name, item.slot.name): item.ruling.wrong
        for item in (values.compared if values else ())
        if item.ruling.wrong is not None
    }
    return StepFacts(
        index=index,
        pass_name=step.recorded.pass_name,
        kind=step.recorded.kind,
        status=outcome.status,
        before=step.before,
        after=step.after,
        wrong_kernel=outcome.kernel,
        wrong_tensor=outcome.tensor,
        wrong_elements=list(masks.items()),
        traces=values.traces if values else None,
    )


@dataclass(frozen=True)
class _WorkerReader:
    """Implements `explain.diff.build.SnapshotReader` with the check's workers."""

    context: Context

    def dataflow(self, snapshot: Snapshot, entry: str) -> Graph | None:
        return self.context.dataflow(snapshot, entry)

    def text(self, part: GraphSource | Kernel) -> str | None:
        text = self.context.pool.ask(PrintIR(part))
        return None if isinstance(text, Failure) else text
