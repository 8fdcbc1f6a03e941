"""Words a report, for both the terminal and the page. A `Row` is a label and its text."""

from __future__ import annotations

from collections import Counter

from relaywatch.data.tensors import describe_type
from relaywatch.report.text import places, tuning
from relaywatch.report.text.coverage import coverage_rows, has_several_modules
from relaywatch.report.text.numbers import number, percent
from relaywatch.results import (
    Finding,
    FindingKind,
    OutputFigures,
    Report,
    SkipCode,
    Status,
    Step,
    StepKind,
    Verdict,
)

MARKS = {Verdict.CLEAN: "✓", Verdict.DRIFT: "✗", Verdict.CRASH: "✗", Verdict.INCONCLUSIVE: "?"}
_MOST_OUTPUT_ROWS = 6
_LOSSY = ("lossy", "loses accuracy")
Row = tuple[str, str]


def headline(report: Report) -> str:
    """Return the summary's first line: the verdict, and `sentence`."""
    return f"{report.culprit.status if report.culprit else report.verdict}: {sentence(report)}"


def sentence(report: Report) -> str:
    """Return what the verdict means for this run, without the verdict's own word."""
    if report.culprit is not None:
        return finding_sentence(report, report.culprit)
    if report.verdict is Verdict.INCONCLUSIVE:
        return str(report.reason)
    if compared := [step for step in report.steps if step.kind is StepKind.COMPARE]:
        if compared[0].status is Status.UNCHANGED:
            return "the two modules are the same"
        beyond = ", but for rounding" * (compared[0].status in (Status.ROUNDING, Status.LOSSY))
        return f"the two modules give the same results{beyond}"
    if all(s.status is Status.UNCHANGED or s.kind is StepKind.INPUT for s in report.steps):
        return f"no pass changed the module{tuning.caveat(report)}"
    statuses = {step.status for step in report.steps if step.kind is not StepKind.INPUT}
    none = "none that ran" if _has_unchecked_step(report) else "none"
    beyond = " beyond rounding" if statuses & {Status.ROUNDING, Status.LOSSY} else ""
    return f"{_changed(report)}, and {none} changed the result{beyond}{tuning.caveat(report)}"


def _has_unchecked_step(report: Report) -> bool:
    skipped = (step for step in report.steps if step.status is Status.SKIPPED)
    return any(step.skip_code is not SkipCode.BISECTED for step in skipped)


def _unfinished(report: Report) -> set[int]:
    """The steps that raised or died, and so returned no module."""
    kinds = (FindingKind.RAISED, FindingKind.DIED, FindingKind.BUILD_FAILED)
    return {finding.step for finding in report.findings if finding.kind in kinds}


def _changed(report: Report) -> str:
    steps = [step for step in report.steps if step.kind is not StepKind.INPUT]
    changed = sum(step.status is not Status.UNCHANGED for step in steps) - len(_unfinished(report))
    modules = len({step.module for step in report.steps})
    target = f"{modules} modules" if modules > 1 else "the module"
    return f"{changed} of {len(steps)} steps changed {target}"


def finding_headline(report: Report, finding: Finding) -> str:
    """Return a finding's status, and `finding_sentence`."""
    return f"{finding.status}: {finding_sentence(report, finding)}"


def blames_input(report: Report, finding: Finding) -> bool:
    """Return whether the finding is about the module as it arrived, and not about a pass."""
    return any(step.index == finding.step and step.kind is StepKind.INPUT for step in report.steps)


def finding_sentence(report: Report, finding: Finding) -> str:
    """Return which step is wrong, and what it does."""
    step = next((step for step in report.steps if step.index == finding.step), None)
    where = f"(step {finding.step} of {len(report.steps) - 1}{_in_module(report, step)})"
    if step is not None and step.kind is StepKind.COMPARE:
        is_crash = finding.status is Status.CRASH
        return f"the second module {'fails' if is_crash else 'gives other results than the first'}"
    if blames_input(report, finding):
        return f"input {where} is wrong before any pass runs"
    name = finding.pass_name + (", or a skipped step before it," if finding.suspects else "")
    if finding.status is Status.CRASH:
        return f"{name} {where} breaks the compile"
    what = "the result" if finding.reaches_outputs is not False else "a kernel's result"
    return f"{name} {where} changes {what}"


def finding_rows(report: Report, finding: Finding) -> list[Row]:
    """Return the details of a finding: its cause, kernel, first wrong tensor and outputs."""
    step = next((step for step in report.steps if step.index == finding.step), None)
    rows: list[Row] = []
    if step is not None and _in_module(report, step):
        rows.append(("in", report.module_names[step.module]))
    if finding.call:
        rows.append(("call", finding.call))
    elif finding.function and (finding.function != "main" or _has_several_functions(report, step)):
        rows.append(("function", finding.function))
    if finding.reason:
        rows.append(("what happened", finding.reason))
    if finding.condition:
        rows.append(("shows", finding.condition))
    changes = step.changes if step is not None and step.kind is not StepKind.INPUT else None
    if changes is not None and changes.level == "graph":
        is_pass = step is not None and step.kind is not StepKind.COMPARE
        rows.append(("what the pass did" if is_pass else "what differs", changes.summary))
    rows += places.rewrite_rows(finding.rewrite)
    if finding.kernel:
        origin = finding.kernel_created_by
        rows.append(("kernel", finding.kernel + (f", which {origin} created" if origin else "")))
    rows += tuning.record_rows(finding)
    if tensor := finding.tensor:
        kind = describe_type(tensor.figures.dtype, tensor.figures.shape)
        rows.append(("first wrong tensor", f"{tensor.name} = {tensor.expression}   {kind}"))
        if step is None or not any(_same_figures(tensor.figures, o) for o in step.outputs):
            rows.append(("", describe_figures(tensor.figures)))
        if tensor.cause:
            rows.append(("what changed", tensor.cause))
    rows += places.store_rows(finding.store)
    if finding.reaches_outputs is False:
        rows.append(("outputs", "the error does not reach them on these inputs"))
    if step is not None:
        rows += output_rows(step)
        if inside := [name for name in step.parents if name not in ("sequential", "_pipeline")]:
            rows.append(("inside", " > ".join(inside)))
    if finding.suspects:
        names = [f"{s.pass_name} ({s.index})" for s in report.steps if s.index in finding.suspects]
        rows.append(("suspects", ", ".join(names)))
    return rows


def _has_several_functions(report: Report, step: Step | None) -> bool:
    functions = report.coverage.functions if report.coverage else ()
    return sum(step is None or each.module == step.module for each in functions) > 1


def _same_figures(first: OutputFigures, second: OutputFigures) -> bool:
    return (first.shape, first.relative_l2) == (second.shape, second.relative_l2)


def output_rows(step: Step) -> list[Row]:
    """Return a row for each of a step's outputs. Of many, only the worst are shown."""
    ranked = sorted(step.outputs, key=lambda output: -output.status.concern)
    shown = [output for output in step.outputs if output in ranked[:_MOST_OUTPUT_ROWS]]
    rows = [(output.name, describe_figures(output)) for output in shown]
    if hidden := len(step.outputs) - len(shown):
        rows.append(("", f"and {hidden} more, in the report"))
    return rows


def describe_figures(figures: OutputFigures) -> str:
    """Return one or two lines on how far a tensor is from what it should be."""
    if figures.status is Status.EXACT:
        return "right"
    if figures.status is Status.ROUNDING:
        size = (
            "" if figures.relative_l2 is None else f" (relative L2 {number(figures.relative_l2)})"
        )
        return f"right up to rounding{size}"
    first = [figures.note] if figures.note else []
    if figures.elements:
        share = percent(figures.wrong_share)
        first.insert(
            0, f"{figures.wrong_elements:,} of {figures.elements:,} elements differ ({share})"
        )
        first[1:1] = [figures.where] if figures.where else []
    second = []
    if figures.relative_l2:
        usual = figures.rounding_l2
        context = f" (rounding would give {number(usual, 1)})" if usual else ""
        second.append(f"relative L2 {number(figures.relative_l2)}{context}")
    if figures.max_abs_error:
        second.append(f"largest error {number(figures.max_abs_error)}")
        if figures.cosine is not None:
            second.append(f"cosine {figures.cosine:.{6 if figures.cosine > 0.999 else 3}f}")
    return "\n".join(", ".join(parts) for parts in (first, second) if parts)


def tally(report: Report) -> str:
    """Return how many steps changed the module, and how many of those have each status."""
    steps = (step for step in report.steps if step.kind is not StepKind.INPUT)
    unfinished = _unfinished(report)
    steps = (step for step in steps if step.index not in unfinished)
    counts = Counter(step.status for step in steps if not _is_checked_later(step))
    apart = (Status.UNCHANGED, Status.SKIPPED)
    parts = [f"{counts[s]} {s}" for s in Status if counts[s] and s not in apart]
    if together := sum(map(_is_checked_later, report.steps)):
        parts.append(f"{together} checked with a later primitive")
    parts.append(f"{counts[Status.SKIPPED]} skipped")
    rest = f"; {len(unfinished)} did not finish" if unfinished else ""
    return f"{_changed(report)}: {', '.join(parts)}{rest}"


def aside_rows(report: Report, *, with_kernels: bool = True) -> list[Row]:
    """Return what qualifies the verdict: coverage, lossy and skipped steps, logs and warnings."""
    rows = coverage_rows(report)
    for step in report.steps:
        if step.status is Status.LOSSY:
            size = "" if step.error is None else f": relative L2 {number(step.error)}"
            why = f"; {step.reason}" if step.reason else ""
            label, verb = ("intended", "changes the result") if step.is_intended else _LOSSY
            rows.append((label, f"{_label(report, step)} {verb}{size}{why}"))
        elif report.coverage is None and _agrees_with_reference(step):  # as an old run saved it
            size = f" (relative L2 {number(step.error)})" if step.error else ""
            rows.append(("reference", f"the original agrees with it{size}"))
    reasons: dict[tuple[int, str], list[Step]] = {}
    for step in report.steps:
        if step.status is Status.SKIPPED and not _is_checked_later(step):
            reasons.setdefault((step.module, step.reason or ""), []).append(step)
    for (_, reason), steps in reasons.items():
        which = _label(report, steps[0]) + (f" and {len(steps) - 1} more" if len(steps) > 1 else "")
        is_repeated = reason != "" and (report.reason or "").endswith(f"), {reason}")
        is_repeated |= reason == report.reason
        rows.append(("skipped", f"{which}: {'see above' if is_repeated else reason}"))
    rows += tuning.log_rows(report, with_kernels=with_kernels)
    return rows + [("warning", warning) for warning in report.warnings]


def _agrees_with_reference(step: Step) -> bool:
    return step.kind is StepKind.INPUT and bool(step.outputs) and not step.status.is_wrong


def _is_checked_later(step: Step) -> bool:
    """Whether it is a schedule primitive that was not run, since a later one is right."""
    return step.instruction is not None and step.skip_code is SkipCode.BISECTED


def _label(report: Report, step: Step) -> str:
    return f"{step.pass_name} (step {step.index}{_in_module(report, step)})"


def _in_module(report: Report, step: Step | None) -> str:
    is_named = step is not None and step.module < len(report.module_names)
    return f", module {step.module}" if step and is_named and has_several_modules(report) else ""
