"""The runs of one snapshot, of a function or of a kernel, on fixed arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from relaywatch.data.execution import FRESH, PLAIN, Run, Variation
from relaywatch.data.tensors import Tensor
from relaywatch.execute.failure import Failure, FailureKind


@dataclass(frozen=True)
class Slot:
    """One tensor that is compared: an output of a call, or an argument as the call leaves it."""

    call: int
    name: str
    argument: int | None = field(default=None, compare=False)  # its position, which may change


class SnapshotRuns:
    """Executes a snapshot when a variation is first asked for, and keeps the result."""

    def __init__(
        self,
        execute: Callable[[Variation, bool], Run | Failure],
        argument_names: Callable[[int], Mapping[int, str]] | None,
    ) -> None:
        """`execute` takes a variation, and whether to swap the calls' poison bytes.

        `argument_names` are the arguments to compare, by position. None means all of them.
        """
        self._execute = execute
        self._argument_names = argument_names
        self._runs: dict[tuple[Variation, bool], Run | Failure] = {}

    def run(self, variation: Variation = PLAIN, *, swapped: bool = False) -> Run | Failure:
        """Return the run with this variation. `swapped` gives each call the other poison byte."""
        if (variation, swapped) not in self._runs:
            self._runs[variation, swapped] = self._execute(variation, swapped)
        return self._runs[variation, swapped]

    def narrow_only(self) -> SnapshotRuns:
        """Return the same runs, but with no float64 rerun.

        Such a rerun would hide a race, or a fault in how a narrow type is lowered.
        """

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            if variation.wide:
                return Failure(FailureKind.UNSUPPORTED, "not widened")
            return self.run(variation, swapped=swapped)

        return SnapshotRuns(execute, self._argument_names)

    def built_by_tvm(self) -> SnapshotRuns:
        """Return the runs of the same snapshot as TVM's own pipelines build it."""

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            return self.run(replace(variation, stock=True), swapped=swapped)

        return SnapshotRuns(execute, self._argument_names).narrow_only()

    def rerun(self, attempt: int) -> SnapshotRuns:
        """Return new runs of the same snapshot, which use no cached result."""

        def execute(variation: Variation, swapped: bool) -> Run | Failure:
            return self.run(replace(variation, fresh=True, attempt=attempt), swapped=swapped)

        return SnapshotRuns(execute, self._argument_names)

    @property
    def has_run(self) -> bool:
        """Whether the plain run has been made, so that asking for it costs nothing."""
        return (PLAIN, False) in self._runs

    @property
    def lacks_evidence(self) -> bool:
        """Whether one of its runs was lost because the RPC connection dropped."""
        failures = (run for run in self._runs.values() if isinstance(run, Failure))
        return any(failure.kind is FailureKind.DISCONNECTED for failure in failures)

    @property
    def result(self) -> Run:
        """The plain run. The caller must know that it did not fail."""
        run = self.run()
        assert isinstance(run, Run)
        return run

    @property
    def failure(self) -> Failure | None:
        """Why the plain run failed, or None."""
        run = self.run()
        return run if isinstance(run, Failure) else None

    def tensors(self, variation: Variation = PLAIN, *, swapped: bool = False) -> dict[Slot, Tensor]:
        """Return the tensors to compare from one run, or nothing if that run fails."""
        run = self.run(variation, swapped=swapped)
        return {} if isinstance(run, Failure) else dict(self.slots_of(run))

    def differs_when_rerun(self, slot: Slot) -> bool:
        """Whether a tensor changes in a second run with the same arguments and poison bytes."""
        first = self.tensors()[slot]
        return self.tensors(FRESH).get(slot, first) != first

    def slots_of(self, run: Run) -> Iterator[tuple[Slot, Tensor]]:
        """Yield each call's outputs, and then the arguments that count as results."""
        for number, call in enumerate(run.calls):
            for index, output in enumerate(call.outputs):
                yield Slot(number, f"output {index}"), output
            names = self._argument_names and self._argument_names(number)
            for index, argument in enumerate(call.arguments):
                if argument is not None and (names is None or index in names):
                    name = names[index] if names else f"argument {index}"
                    yield Slot(number, name, index), argument
