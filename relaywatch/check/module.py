"""One recorded module: its stages, its entry functions, and the outcome of each step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from relaywatch.check.context import Context
from relaywatch.check.entry import EntryCheck
from relaywatch.check.outcome import Outcome, skipped, worst
from relaywatch.check.placement import choose_device, codegen_hint, with_histories
from relaywatch.check.programs import Stage
from relaywatch.data.device import CPU, NEEDS_GPU
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.jobs import Describe, Description, FindLowered, Generate, Trouble
from relaywatch.record.recording import Interruption, RecordedModule, RecordedStep
from relaywatch.results import Status

INPUT, CODEGEN = "input", "codegen"
_BUILD_TROUBLES = (Trouble.NOT_BUILT, Trouble.ILL_FORMED)


@dataclass(frozen=True)
class CheckedStep:
    recorded: RecordedStep | Interruption
    outcome: Outcome
    kernels: tuple[str, ...] = ()
    before: Snapshot | None = None
    after: Snapshot | None = None  # None unless the step changed the module


class ModuleCheck:
    """Position 0 is `input`; the recorded steps and `codegen` follow."""

    def __init__(self, context: Context, number: int, module: RecordedModule) -> None:
        self._context, self._number = context, number
        self.original = module.original
        self.doubt = module.problem
        self.is_ignored = False
        self.device, self._absence = choose_device(context, module)
        steps = module.steps
        self._idle = {at for at, step in enumerate(steps, 1) if not getattr(step, "snapshot", True)}
        if module.original is not None and self.device is not None and self.device.kind != CPU:
            steps = with_histories(module.original, steps)
        self._steps: list[RecordedStep | Interruption] = [RecordedStep(INPUT), *steps]
        self._stages: list[Stage] = []
        self._signatures: dict[int, dict[str, Signature]] = {}
        self._last_flaw: str | None = None
        if module.original is not None:
            self._lay_out(module.original)

    @property
    def functions(self) -> dict[str, Signature]:
        return self._signatures.get(0, {})

    @property
    def entries(self) -> list[Signature]:
        wanted = self._context.options.entry
        if self.is_ignored:
            return []
        if (wanted or "main") in self.functions:
            return [self.functions[wanted or "main"]]
        everything = list(self.functions.values())
        return [signature for signature in everything if signature.is_public] or everything

    @property
    def changed_steps(self) -> int:
        return max(0, len(self._stages) - 1)

    @property
    def is_idle(self) -> bool:
        """No pass did anything to it."""
        interrupted = any(isinstance(step, Interruption) for step in self._steps)
        return not (self.changed_steps or interrupted or self.doubt)

    def _lay_out(self, original: Snapshot) -> None:
        self._add_stage(0, original, RecordedStep(INPUT), was_flawed=True)
        was_flawed = self._last_flaw is not None
        for position, step in enumerate(self._steps):
            if isinstance(step, RecordedStep) and step.snapshot is not None:
                self._add_stage(position, step.snapshot, step, was_flawed)
                was_flawed = self._last_flaw is not None and (was_flawed or not step.is_interim)
        last = self._stages[-1].snapshot
        if last.kernels and isinstance(self._steps[-1], RecordedStep):
            lowered = self._context.pool.ask(FindLowered(last.kernels))
            if isinstance(lowered, frozenset) and lowered:
                built = {n: replace(last.kernels[n], engine=Engine.CODEGEN) for n in lowered}
                self._stages.append(
                    Stage(len(self._steps), CODEGEN, last.with_kernels(built), True)
                )
                self._steps.append(RecordedStep(CODEGEN))

    def _add_stage(
        self, position: int, snapshot: Snapshot, step: RecordedStep, was_flawed: bool
    ) -> None:
        is_loop_level = bool(self._stages) and snapshot.graph == self._stages[-1].snapshot.graph
        flaw = None
        if not is_loop_level or snapshot.graph is None:
            description = self._context.pool.ask(Describe(snapshot))
            self._last_flaw = None
            if isinstance(description, Description):
                self._signatures[position] = dict(description.signatures)
                self._last_flaw = description.flaw
                flaw = None if was_flawed else description.flaw
            elif position == 0:
                self.doubt = f"the original could not be loaded: {description.reason}"
        stage = Stage(position, step.pass_name, snapshot, is_loop_level, step.is_interim, flaw)
        self._stages.append(stage)

    def run(self) -> list[CheckedStep]:
        found: dict[int, list[Outcome]] = defaultdict(list)
        if self.is_ignored:
            return [CheckedStep(step, Outcome(Status.UNCHANGED)) for step in self._steps]
        if not self.entries:
            self.doubt = self.doubt or "the module has no function that can be run"
        for index, signature in enumerate(self.entries):
            label = f"module{self._number}-entry{index}"
            check = EntryCheck(self._context, signature.name, self._signatures, label, self.device)
            result = check.run(self._stages)
            self.doubt = self.doubt or result.doubt or self._unchecked_end(result.outcomes)
            for position, outcome in result.outcomes.items():
                found[position].append(outcome)
        self.doubt = self._doubt_without_device() or self.doubt
        changed = {stage.position: stage for stage in self._stages}
        if crash := self._codegen_crash():
            found[self._stages[-1].position].append(crash)
        checked, previous = [], self.original
        for position, step in enumerate(self._steps):
            outcome = Outcome(Status.UNCHANGED)
            kernels: tuple[str, ...] = ()
            if isinstance(step, Interruption):
                outcome = Outcome(Status.CRASH, step.reason, kernel=step.kernel)
            elif position in changed or position == 0:
                outcome = _merge(found[position]) or skipped(self.doubt or "it was not reached")
            after = changed[position].snapshot if position and position in changed else None
            if position in self._idle and not outcome.status.is_wrong:
                previous, after, outcome = after or previous, None, Outcome(Status.UNCHANGED)
            outcome = self._with_device_hint(step, outcome)
            if after is not None and previous is not None and changed[position].is_loop_level:
                kernels = tuple(after.kernels_changed_since(previous))
            checked.append(CheckedStep(step, outcome, kernels, previous, after))
            previous = after or previous
        return checked

    def _doubt_without_device(self) -> str | None:
        """A target that is only in scope needs no device until there is code for it."""
        if self._absence is None:
            return None
        if self._context.options.device.remote is not None:
            return f"{self._absence}, so snapshots ran on this machine's CPU"
        if self.doubt is not None and NEEDS_GPU in self.doubt:
            return f"{self._absence}, so only the steps that a CPU can run were checked"
        return None

    def _with_device_hint(self, step: RecordedStep | Interruption, outcome: Outcome) -> Outcome:
        is_on_gpu = self.device is not None and self.device.kind != CPU
        if not (is_on_gpu and outcome.status.is_wrong) or isinstance(step, Interruption):
            return outcome
        kernel = self._stages[-1].snapshot.kernels.get(outcome.kernel or "")
        hint = codegen_hint(kernel, self._steps) if step.pass_name == CODEGEN and kernel else None
        return replace(outcome, reason="; ".join(filter(None, [outcome.reason, hint])) or None)

    def _codegen_crash(self) -> Outcome | None:
        """No hook sees code generation fail. If the block broke off, try it again."""
        if not (self._context.ended_in_error and self._stages):
            return None
        for name, kernel in self._stages[-1].snapshot.kernels.items():
            if kernel.engine is Engine.CODEGEN:
                failure = self._context.pool.ask(Generate(name, kernel))
                if failure is not None and failure.trouble in _BUILD_TROUBLES:
                    return Outcome(Status.CRASH, failure.reason, kernel=name)
        return None

    def _unchecked_end(self, outcomes: dict[int, Outcome]) -> str | None:
        """Why the last snapshot was not executed, if it was not."""
        for stage in reversed(self._stages):
            outcome = outcomes.get(stage.position)
            if outcome is not None and not outcome.is_excused:
                is_skipped = outcome.status is Status.SKIPPED
                return f"the last snapshot was not run: {outcome.reason}" if is_skipped else None
        return None


def _merge(outcomes: list[Outcome]) -> Outcome | None:
    """Over the entry functions. That one never calls a changed kernel is no gap if another does."""
    telling = [outcome for outcome in outcomes if not outcome.is_excused] or outcomes
    return worst(telling) if telling else None
