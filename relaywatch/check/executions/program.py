"""Turns the snapshots of one entry function into jobs for the workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from relaywatch.check.context import Context
from relaywatch.data.device import Device
from relaywatch.data.execution import FRESH, PLAIN, Call, Corrections, Run, Variation
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.jobs import RunProgram
from relaywatch.inputs.argument_sets import ArgumentSets
from relaywatch.inputs.signature_changes import ArgumentMap

_SLOW_SECONDS = 0.3


@dataclass(frozen=True)
class ChangedStep:
    """The module after a step that changed it. `position` counts all the module's steps."""

    position: int
    pass_name: str
    snapshot: Snapshot
    index: int  # in the report
    is_tir_only: bool = False  # it changed kernels, and left the graph as it was
    is_interim: bool = False
    well_formed_error: str | None = None  # only if the module before it had none
    is_primitive: bool = False  # of a schedule. It is run only if a later one is wrong.
    is_intended: bool = False
    relaid_parameter: str | None = None  # one whose layout it changes, as callers must too

    @property
    def label(self) -> str:
        """The step, as messages name it."""
        return f"{self.pass_name} (step {self.index})" if self.position else "the original"


def is_slow(run: Run) -> bool:
    """Whether a run takes long enough to be worth avoiding, or sharing among workers."""
    return run.seconds > _SLOW_SECONDS


@dataclass(frozen=True)
class FunctionProgram:
    """An entry function at each change, with its arguments and the place where it runs.

    It keeps no results. `FunctionRunner` does that.
    """

    context: Context
    changes: Mapping[int, ChangedStep]  # by position; the first is the baseline
    argument_maps: Mapping[int, ArgumentMap]
    argument_sets: ArgumentSets
    device: Device | None
    interpreted: frozenset[str] = frozenset()  # the kernels that must not be compiled
    usual_seconds: float | None = None  # the baseline's time, once that is known
    # The operators that run by their definitions wherever TVM's lowering of them is wrong.
    checked_operators: frozenset[str] = frozenset()
    # As in `Run`, for the baseline; empty until that has run. None allows no stand-in.
    stand_ins: frozenset[tuple[str, str]] | None = None

    @property
    def entry(self) -> str:
        """The function's name."""
        return self.argument_sets.signature.name

    @property
    def start(self) -> int:
        """The position of the baseline."""
        return next(iter(self.changes))

    @property
    def is_simulated(self) -> bool:
        """Whether its GPU kernels run on the simulator."""
        return self.device is not None and self.device.is_simulated

    @property
    def seconds_allowed(self) -> float:
        """The time limit for one run."""
        return self.context.seconds_allowed(self.usual_seconds)

    def calls(self, position: int, *, swapped: bool = False) -> tuple[Call, ...]:
        """Return the calls for a snapshot. With `swapped`, each has the other poison byte."""
        return self.argument_sets.calls(self.argument_maps[position], swapped=swapped)

    @property
    def functions(self) -> list[str]:
        """The module's functions that are called."""
        return [self.entry]

    @property
    def has_state(self) -> bool:
        """Whether a call needs those before it."""
        return False

    def function_of(self, call: int) -> str:
        """Return the function that one of the calls is of."""
        return self.entry

    def result_names(self, position: int, call: int, updated: Sequence[int]) -> Mapping[int, str]:
        """Return the arguments of one call that count as results, by their place."""
        return self.argument_maps[position].places_of(updated, self.argument_sets.signature)

    def signature_of(self, function: str) -> Signature:
        """Return the signature that one of `functions` has in the baseline."""
        return self.argument_sets.signature

    def after_baseline(self, baseline: Run) -> FunctionProgram:
        """Return the program with what it learns from the baseline's run."""
        return replace(self, usual_seconds=baseline.seconds, stand_ins=baseline.stand_ins or None)

    def run(
        self,
        position: int,
        variation: Variation = PLAIN,
        *,
        swapped: bool = False,
        snapshot: Snapshot | None = None,
    ) -> Run | Failure:
        """Make all the calls on the snapshot at `position`, or on one with the same signature."""
        job = self._job(position, variation, swapped, snapshot or self.changes[position].snapshot)
        return self._ask(job, position)

    def run_checking_operators(self, position: int) -> Run | Failure:
        """Make the plain run, and compare every operator with its definition.

        It is on this machine's CPU, since a device's fault is not that of an operator's lowering.
        """
        job = self._job(position, PLAIN, False, self.changes[position].snapshot)
        return replace(self, device=None)._ask(replace(job, checked_operators=None), position)

    def _job(
        self, position: int, variation: Variation, swapped: bool, snapshot: Snapshot
    ) -> RunProgram:
        job = RunProgram(snapshot, self.entry, self.calls(position, swapped=swapped), variation)
        record = position in self._before_tir_steps and variation in (PLAIN, FRESH)
        return replace(job, record_kernel_calls=record, thinned_above=_SLOW_SECONDS)

    def checking(self, operators: frozenset[str]) -> FunctionProgram:
        """Return the program with more `checked_operators`."""
        return replace(self, checked_operators=self.checked_operators | operators)

    def run_recording_every_call(self, position: int) -> Run | Failure:
        """Make the plain run, and record all its kernel calls, however slow it is."""
        job = RunProgram(self.changes[position].snapshot, self.entry, self.calls(position))
        return self._ask(replace(job, record_kernel_calls=True), position)

    def run_calls(
        self,
        position: int,
        calls: tuple[Call, ...],
        variation: Variation = PLAIN,
        *,
        traced: bool = False,
        corrections: Corrections = (),
    ) -> Run | Failure:
        """Make only these calls on a snapshot. With `traced`, keep every inner tensor."""
        snapshot = self.changes[position].snapshot
        job = RunProgram(snapshot, self.entry, calls, variation, traced, corrections=corrections)
        return self._ask(job, position)

    @cached_property
    def _before_tir_steps(self) -> frozenset[int]:
        """The snapshots whose kernel calls are recorded, to be replayed on the next steps."""
        return frozenset(
            earlier.position
            for earlier, change in pairwise(self.changes.values())
            if change.is_tir_only and (earlier.position == self.start or not earlier.is_tir_only)
        )

    def _ask(self, job: RunProgram, position: int) -> Run | Failure:
        if not job.variation.stock:  # stock TVM builds the whole module
            job = replace(job, snapshot=self.context.part_for(job.snapshot, job.functions))
        kernels = job.snapshot.kernels
        names = self.interpreted & set(kernels)
        interpreted = {name: kernels[name].run_by(Engine.INTERPRETER) for name in names}
        job = replace(job, snapshot=job.snapshot.with_kernels(interpreted), device=self.device)
        if job.checked_operators is not None:
            job = replace(job, checked_operators=self.checked_operators)
        job = replace(job, stands_in=self.stand_ins is not None)
        run = self.context.run(job, self.seconds_allowed, self.changes[position].label)
        if isinstance(run, Run) and self.stand_ins:
            # The pass may know what the function computes, and then made-up results prove nothing.
            is_partial = len(job.calls) < len(self.calls(position))
            others = (
                run.stand_ins - self.stand_ins if is_partial else run.stand_ins ^ self.stand_ins
            )
            for problem, _ in sorted(others):
                reason = f"it changes a call whose results are made up, since {problem}"
                return Failure(FailureKind.OTHER_STAND_INS, reason)
        return run
