"""What every part of one check shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from relaywatch.data.execution import Run
from relaywatch.data.graph import Graph
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array, Blob
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import FindUses, GetDataflow, Job
from relaywatch.execute.messages import Activity
from relaywatch.execute.pool import Pool
from relaywatch.options import Options
from relaywatch.results import WarningCode

_ORIGINAL_SECONDS = 1800.0
_LEAST_SECONDS = 20.0
_SLOWDOWN_ALLOWED = 50

# Takes the numbers of a module, of its entry function and of the call, and the arrays by name.
# The witness of a search has no number.
SaveInputs: TypeAlias = Callable[[int, int, int | None, Mapping[str, Array]], None]

# Takes a `FunctionRunner` that has been checked, and its outcomes by position.
OnChecked: TypeAlias = Callable[[Any, Mapping[int, Any]], None]


class Progress(Protocol):
    """Is told how far a check has come. Amounts are in steps that changed a module."""

    def expect(self, total: float) -> None:
        """Set the amount of work."""

    def advance(self, amount: float, doing: str) -> None:
        """Add to the work done, and name the pass or kernel that is being checked."""

    def note_wait(self, message: str) -> None:
        """Say that one job is taking long, and what it is."""


class NoProgress:
    """A `Progress` that shows nothing."""

    def expect(self, total: float) -> None:
        """Do nothing."""

    def advance(self, amount: float, doing: str) -> None:
        """Do nothing."""

    def note_wait(self, message: str) -> None:
        """Do nothing."""


class WarningLog:
    """The warnings of one check, in order. One that is repeated is kept once."""

    def __init__(self) -> None:
        self.codes_by_message: dict[str, WarningCode] = {}
        self.subject: str | None = None  # the module that is being checked, if there are several

    def add(self, code: WarningCode, message: str) -> None:
        """Add a warning."""
        self.codes_by_message.setdefault(
            message if self.subject is None else f"In {self.subject}: {message}", code
        )


@dataclass(frozen=True)
class Context:
    """The options and the workers of one check, and the places where its side results go."""

    options: Options
    pool: Pool
    progress: Progress
    save_inputs: SaveInputs | None
    warnings: WarningLog
    checked_from: int = 0  # the position of the baseline. Steps up to it are not checked.
    on_checked: OnChecked | None = None
    simulated: set[str] = field(default_factory=set)  # the kernels that the simulator has run
    # The answers to `FindUses`, by the graph's text. None where `part_for` would save nothing.
    uses: dict[Blob, Mapping[str, frozenset[str]]] | None = None

    def seconds_allowed(self, usual: float | None) -> float:
        """Return a snapshot's time limit. `usual` is the original's time, if that is known."""
        if self.options.timeout is not None:
            return self.options.timeout
        return _ORIGINAL_SECONDS if usual is None else _LEAST_SECONDS + _SLOWDOWN_ALLOWED * usual

    def run(self, job: Job[Run], seconds: float, step: str) -> Run | Failure:
        """Run a snapshot, and say what is being waited for if it takes long."""

        def on_wait(activity: Activity, waited: float, limit: float) -> None:
            kernel = "" if activity.kernel is None else f"kernel {activity.kernel} of "
            doing = "running" if activity.is_running else "building" if kernel else "loading"
            self.progress.note_wait(
                f"still {doing} {kernel}{step}, after {waited:.0f} s of at most {limit:.0f} s"
            )

        run = self.pool.ask(job, seconds, on_wait)
        self.simulated.update(run.simulated if isinstance(run, Run) else ())
        return run

    def part_for(self, snapshot: Snapshot, functions: Set[str]) -> Snapshot:
        """Return the snapshot without the kernels that these functions cannot call.

        If each job of each function had them all, the time would grow with the square of a module.
        """
        graph, kernels = snapshot.graph, snapshot.kernels
        if self.uses is None or graph is None or not kernels:
            return snapshot
        if graph.source not in self.uses:
            found = self.pool.ask(FindUses(graph))
            self.uses[graph.source] = {} if isinstance(found, Failure) else found
        uses = self.uses[graph.source]
        if not all(function in uses for function in functions):
            return snapshot
        names = sorted({name for function in functions for name in uses[function]})
        return Snapshot(graph, {name: kernels[name] for name in names if name in kernels})

    def dataflow(self, snapshot: Snapshot, entry: str) -> Graph | None:
        """Return the dataflow graph of a function, or None if it cannot be read."""
        graph = self.pool.ask(GetDataflow(self.part_for(snapshot, {entry}), entry))
        return None if isinstance(graph, Failure) else graph
