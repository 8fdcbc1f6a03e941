"""The sentences about fuzzing, shared by the terminal and the page."""

from __future__ import annotations

from relaywatch.data.text import counted
from relaywatch.fuzzing.results.programs import Ending
from relaywatch.fuzzing.results.totals import Bug, Group, Totals
from relaywatch.report.text.wording import Row
from relaywatch.results import Verdict
from relaywatch.sweep.output.wording import listed

_LONGEST_MESSAGE = 240


def headline(totals: Totals) -> str:
    """Return the summary's first line, which begins with its mark."""
    programs = counted(totals.checked, "program")
    if bugs := totals.new_bugs:
        return f"✗ {counted(len(bugs), 'new bug' if totals.baseline else 'bug')} in {programs}"
    if totals.verdict is Verdict.CLEAN:
        return f"✓ {'nothing new fails' if totals.bugs else 'no bug found'} in {programs}"
    if unchecked := totals.count(Ending.UNCHECKED):
        return f"? inconclusive: {counted(unchecked, 'program')} could not be checked"
    if totals.count(Ending.REFUSED):
        return "? inconclusive: the passes refused each program that they did not leave unchanged"
    if unchanged := totals.count(Ending.UNCHANGED):
        return f"? inconclusive: the passes changed none of {counted(unchanged, 'program')}"
    return "? inconclusive: there was no time to check a program"


def title(group: Group) -> str:
    """Name a group's pass, its operators, and how it shows."""
    cause, left = group.cause, group.operators if isinstance(group, Bug) else ()
    operators = listed(list(dict.fromkeys(left)), 3) or cause.op
    known = " (known)" if isinstance(group, Bug) and group.is_known else ""
    subject = cause.pass_name + (f" on {operators}" if operators else "")
    return f"{subject}: {cause.kind}{known}".removeprefix(": ")


def message(group: Group) -> str:
    """Return a group's message, shortened."""
    text = group.message
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[: _LONGEST_MESSAGE - 1]}…"


def script_note(bug: Bug) -> str:
    """Say why a bug has no script that fails, or nothing if it has one."""
    if bug.reproduces is None:
        return "not reduced" if bug.is_known else "not reduced yet"
    return "" if bug.reproduces else "no script that needs only TVM shows it"


def ordered(totals: Totals) -> list[Bug]:
    """Return the bugs: new before known, and wrong results before crashes."""
    return sorted(totals.bugs, key=lambda b: (b.is_known, bool(b.cause.error), title(b)))


def coverage_rows(totals: Totals) -> list[Row]:
    """Say what became of the programs, and which passes and operators they reached."""
    endings = [f"{n:,} {ending}" for ending in Ending if (n := totals.count(ending))]
    changed = {name: counts.changed for name, counts in totals.passes.items()}
    passes = f"{sum(map(bool, changed.values()))} of {len(changed)} changed a program"
    if len(changed) <= 3:
        passes = "; ".join(
            f"{n} changed {c.changed:,} of {c.given:,}" for n, c in totals.passes.items()
        )
    covered = sum(map(bool, totals.operators.values()))
    rows = [
        ("programs", f"{', '.join(endings) or 'none'}, in {totals.seconds:,.0f} s"),
        ("passes", passes),
        ("operators", f"{covered} of {len(totals.operators)} were in a checked program"),
    ]
    return rows + [("newly fixed", title(group)) for group in totals.fixed]
