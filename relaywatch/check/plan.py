"""Lists what there is to check in a recorded module, before anything is run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from relaywatch.check.context import Context
from relaywatch.check.executions.program import ChangedStep
from relaywatch.check.gpu.device_choice import choose_device
from relaywatch.check.gpu.lowering_history import with_histories
from relaywatch.data.device import Device
from relaywatch.data.recording import (
    CODEGEN,
    INPUT,
    Interruption,
    RecordedModule,
    RecordedStep,
    Skip,
)
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Engine, Snapshot
from relaywatch.execute.failure import Failure
from relaywatch.execute.jobs import FindLowered, GetSignatures
from relaywatch.frameworks.source import SourceModel
from relaywatch.results import SkipCode, StepKind

_MOST_NAMED = 2  # functions

# The models that functions were imported from, by the module's number and the function's name.
ImportedModels: TypeAlias = Mapping[int, Mapping[str, SourceModel]]


@dataclass(frozen=True)
class ModulePlan:
    """A module's steps. Position 0 is `input`, and the recorded steps and `codegen` follow."""

    number: int
    steps: Sequence[RecordedStep | Interruption]
    changes: Sequence[ChangedStep]  # the original, and then each step that changed the module
    signatures: Mapping[int, Mapping[str, Signature]]  # by position, where they are known
    # The positions of the passes that returned the module as it was. On a GPU such a pass may be
    # among `changes` too, if it should have added a barrier.
    same_module: frozenset[int]
    device: Device | None  # None for this machine's CPU
    device_problem: str | None  # why the device that was wanted is not used
    problem: Skip | None  # why the module cannot be checked to its end
    is_ignored: bool = False
    is_only_scheduled: bool = False  # as in `RecordedModule`
    name: str = ""  # as messages give it, if there are several modules
    models: Mapping[str, SourceModel] = field(default_factory=dict)  # by function

    @property
    def original(self) -> Snapshot | None:
        """The module before any pass, if it could be saved."""
        return self.changes[0].snapshot if self.changes else None

    @property
    def functions(self) -> Mapping[str, Signature]:
        """The original's functions, by name."""
        return self.signatures.get(0, {})

    @property
    def change_count(self) -> int:
        """The number of steps that changed the module."""
        return max(0, len(self.changes) - 1)

    @property
    def is_idle(self) -> bool:
        """Whether no pass did anything to the module."""
        interrupted = any(isinstance(step, Interruption) for step in self.steps)
        return not (self.change_count or interrupted or self.problem)


def plan_module(
    context: Context, number: int, module: RecordedModule, first_index: int
) -> ModulePlan:
    """Choose the module's device, read each snapshot's signatures, and add the `codegen` step.

    `first_index` is the number of its `input` step in the report.
    """
    device, device_problem = choose_device(context, module)
    recorded = module.steps
    same = frozenset(at for at, s in enumerate(recorded, 1) if not getattr(s, "snapshot", True))
    original = module.original
    if original is not None and device is not None and device.is_gpu:
        original, recorded = with_histories(original, recorded)
    steps = [RecordedStep(INPUT, kind=StepKind.INPUT), *recorded]
    problem = None if module.problem is None else Skip(SkipCode.NOT_RECORDED, module.problem)
    if original is None:
        return _named(
            ModulePlan(number, steps, (), {}, same, device, device_problem, problem), module
        )
    changes, signatures, not_loaded = _read_snapshots(context, original, steps, first_index)
    if isinstance(steps[-1], RecordedStep) and (built := _for_codegen(context, changes[-1])):
        changes.append(
            ChangedStep(len(steps), CODEGEN, built, first_index + len(steps), is_tir_only=True)
        )
        steps.append(RecordedStep(CODEGEN, kind=StepKind.CODEGEN))
    problem = not_loaded or problem
    plan = ModulePlan(number, steps, changes, signatures, same, device, device_problem, problem)
    return _named(plan, module)


def _named(plan: ModulePlan, module: RecordedModule) -> ModulePlan:
    public = [name for name, each in plan.functions.items() if each.is_public] or [*plan.functions]
    facts = public if len(public) <= _MOST_NAMED else [*public[:_MOST_NAMED], "…"]
    facts += [f"from {module.place}"] if module.place else []
    name = f"module {plan.number}" + (f" ({', '.join(facts)})" if facts else "")
    return replace(plan, name=name, is_only_scheduled=module.is_only_scheduled)


def with_models(plan: ModulePlan, models: Mapping[str, SourceModel]) -> ModulePlan:
    """Return the plan with the models that its functions were imported from.

    A weight that has been detached from the module gets the model's value, and not a generated one.
    """
    functions = dict(plan.functions)
    for name in functions.keys() & models.keys():
        parameters = tuple(
            replace(p, attached_value=p.attached_value or models[name].weights.get(p.name))
            for p in functions[name].parameters
        )
        functions[name] = replace(functions[name], parameters=parameters)
    signatures = {**plan.signatures, 0: functions} if functions else plan.signatures
    return replace(plan, signatures=signatures, models=models)


def is_intended(step: RecordedStep | Interruption, intended: Sequence[str]) -> bool:
    """Whether a step, or a pass that ran it, is named. A prefix such as `tirx.` may be left out."""
    names = (step.pass_name, *step.parents)
    return any(name in intended or name.rpartition(".")[2] in intended for name in names)


def _read_snapshots(
    context: Context,
    original: Snapshot,
    steps: Sequence[RecordedStep | Interruption],
    first_index: int,
) -> tuple[list[ChangedStep], dict[int, Mapping[str, Signature]], Skip | None]:
    """The changes, their signatures, and why the original cannot be loaded, if it cannot."""
    changes: list[ChangedStep] = []
    signatures: dict[int, Mapping[str, Signature]] = {}
    not_loaded = last_error = None
    was_ill_formed = True  # no pass is to blame for the original
    for position, step in enumerate([RecordedStep(INPUT, snapshot=original), *steps[1:]]):
        if isinstance(step, Interruption) or (snapshot := step.snapshot) is None:
            continue
        is_tir_only = bool(changes) and snapshot.graph == changes[-1].snapshot.graph
        new_error = None
        if not is_tir_only or snapshot.graph is None:
            found, last_error = context.pool.ask(GetSignatures(snapshot)), None
            if not isinstance(found, Failure):
                signatures[position], last_error = found.signatures, found.well_formed_error
                new_error = None if was_ill_formed else last_error
            elif position == 0:
                reason = f"the original could not be loaded: {found.reason}"
                not_loaded = Skip(SkipCode.NOT_LOADED, reason)
        changes.append(
            ChangedStep(
                position,
                step.pass_name,
                snapshot,
                first_index + position,
                is_tir_only,
                step.is_interim,
                new_error,
                is_primitive=step.instruction is not None,
                is_intended=position > 0 and is_intended(step, context.options.intended),
                relaid_parameter=step.relaid_parameter,
            )
        )
        was_ill_formed = last_error is not None and (was_ill_formed or not step.is_interim)
    return changes, signatures, not_loaded


def _for_codegen(context: Context, last: ChangedStep) -> Snapshot | None:
    """The last snapshot, with its fully lowered kernels marked to be built as the user's are."""
    kernels = last.snapshot.kernels
    lowered = context.pool.ask(FindLowered(kernels)) if kernels else frozenset()
    if isinstance(lowered, Failure) or not lowered:
        return None
    built = {name: replace(kernels[name], engine=Engine.CODEGEN) for name in lowered}
    return last.snapshot.with_kernels(built)
