"""From a recording to a report."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

from relaywatch.check.allowance import fit_in_memory, open_cache
from relaywatch.check.context import Context
from relaywatch.check.diffs import Differ
from relaywatch.check.given import fit_inputs, require_known_names
from relaywatch.check.module import CheckedStep, ModuleCheck
from relaywatch.errors import UsageError
from relaywatch.record.recording import Interruption, Recording
from relaywatch.results import Finding, Report, Status, Step, StepDiff, Verdict

NO_PASS_RAN = "no pass ran inside the block, so there was nothing to check"


def check(recording: Recording, context: Context) -> Report:
    """Raises `UsageError` if the arguments fit none of the recorded modules."""
    context.ended_in_error = recording.stray_error is not None
    open_cache(context)
    modules = [ModuleCheck(context, number, item) for number, item in enumerate(recording.modules)]
    if not all(module.is_idle for module in modules):
        for module in modules:  # building a module inside the block runs passes on its drafts
            module.is_ignored = module.is_idle
    _fit_arguments(modules, context)
    context.progress.expect(sum(m.changed_steps * len(m.entries) for m in modules))
    steps: list[Step] = []
    findings: list[Finding] = []
    diffs: dict[int, StepDiff] = {}
    excused: set[int] = set()
    for number, module in enumerate(modules):
        entries = [signature.name for signature in module.entries]
        fit_in_memory(context, recording.modules[number], entries)
        differ = Differ(context, entries)
        for checked in module.run():
            if diff := differ.diff(len(steps), checked):
                diffs[diff.step] = diff
            steps.append(_step(len(steps), number, checked, diff))
            if checked.outcome.status.is_wrong:
                findings.append(_finding(steps, checked, excused))
            elif checked.outcome.is_excused:
                excused.add(len(steps) - 1)
    if recording.stray_error is not None and not any(f.status is Status.CRASH for f in findings):
        error = recording.stray_error.rstrip(".")
        context.warn(
            f"The block did not finish, and no pass is to blame: {error}. "
            "Only the passes that had run were checked."
        )
    doubts = [module.doubt for module in modules if module.doubt] if modules else [NO_PASS_RAN]
    doubts = [*recording.doubts, *doubts]
    verdict = Verdict.INCONCLUSIVE if doubts else Verdict.CLEAN
    if findings:
        verdict = Verdict(findings[0].status.value)
    reason = doubts[0] if verdict is Verdict.INCONCLUSIVE else None
    devices = sorted({str(module.device) for module in modules if module.device and module.entries})
    environment = {"device": ", ".join(devices)} if devices else {}
    return Report(
        verdict,
        tuple(steps),
        tuple(findings),
        tuple(context.warnings),
        reason,
        environment,
        diffs=diffs,
    )


def _fit_arguments(modules: Sequence[ModuleCheck], context: Context) -> None:
    """A block may compile several models. The arguments are for the first that they fit."""
    options = context.options
    functions = [signature for module in modules for signature in module.functions.values()]
    names = [signature.name for signature in functions]
    if options.entry is not None and functions and options.entry not in names:
        guess = "".join(f" Did you mean {n!r}?" for n in get_close_matches(options.entry, names, 1))
        listed = "; ".join(dict.fromkeys(str(f) for f in functions if f.is_public or not guess))
        raise UsageError(
            f"Bad `entry`: there is no function {options.entry!r}.{guess} Found: {listed}"
        )
    entries = [
        (module, signature)
        for module in modules
        for signature in module.entries
        if options.entry in (None, signature.name)
    ]
    require_known_names(options.inputs, [signature for _, signature in entries])
    errors = []
    for module, signature in entries:
        try:
            given = fit_inputs(options.inputs, signature)
        except UsageError as error:
            errors.append((signature, error))
            continue
        if (
            context.reference_subject is None
            and module.original
            and (given.values or not options.inputs)
        ):
            context.reference_subject = (module.original, signature.name)
    if errors and context.reference_subject is None:
        raise errors[0][1]
    for signature, _ in errors:
        context.warn(f"`inputs` do not fit {signature}, so its inputs were generated.")


def _step(index: int, module: int, checked: CheckedStep, diff: StepDiff | None) -> Step:
    recorded, outcome = checked.recorded, checked.outcome
    return Step(
        index=index,
        pass_name=recorded.pass_name,
        status=outcome.status,
        reason=outcome.reason,
        module=module,
        parents=recorded.parents,
        seconds=0.0 if isinstance(recorded, Interruption) else round(recorded.seconds, 6),
        kernels=checked.kernels,
        outputs=outcome.outputs,
        error=outcome.error,
        total_error=outcome.total_error,
        changes=diff.changes if diff else None,
    )


def _finding(steps: Sequence[Step], checked: CheckedStep, excused: set[int]) -> Finding:
    """For the last of `steps`. Those in `excused` were skipped, but are no suspects."""
    step, outcome = steps[-1], checked.outcome
    unchecked = []
    for earlier in reversed(steps[:-1]):
        if earlier.module != step.module or earlier.status not in (
            Status.SKIPPED,
            Status.UNCHANGED,
        ):
            break
        if earlier.status is Status.SKIPPED and earlier.index not in excused:
            unchecked.append(earlier.index)
    return Finding(
        pass_name=step.pass_name,
        step=step.index,
        status=step.status,
        reason=step.reason,
        op=outcome.op,
        kernel=outcome.kernel,
        kernel_created_by=outcome.kernel_created_by,
        tensor=outcome.tensor,
        reaches_outputs=outcome.reaches_outputs,
        suspects=(*reversed(unchecked), step.index) if unchecked else (),
    )
