"""The summary that `relaywatch reduce` prints."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from rich.text import Text

from relaywatch.report.text import terminal, wording

if TYPE_CHECKING:
    from relaywatch.reduce import Reduction

_MOST_NAMED = 8


def summary(reduction: Reduction) -> Text:
    """Say whether the script reproduces the failure, how small it is, and where it is."""
    name = terminal.inert(reduction.pass_name)
    head = Text(f"? no script reproduces the failure in {name}", "bold yellow")
    if reduction.reproduces:
        head = Text(f"✓ repro.py reproduces the failure in {name}", "bold green")
    files = [("script", str(reduction.script))] * (reduction.script is not None)
    files.append(("issue" if reduction.reproduces else "notes", str(reduction.issue)))
    tables = (terminal.table(rows, terminal.PIPED_WIDTH) for rows in (_rows(reduction), files))
    return Text("\n").join([head, *(line for table in tables for line in table)])


def _rows(reduction: Reduction) -> list[wording.Row]:
    rows = []
    if reduction.calls is not None:
        left = ", ".join(reduction.called) or "it needs no state"
        rows.append(("calls", "{:,} → {:,}: ".format(*reduction.calls) + left))
    if reduction.operators is not None:
        counts = Counter(op.removeprefix("relax.") for op in reduction.ops)
        listed = ", ".join(op + f" ×{n}" * (n > 1) for op, n in counts.items())
        listed = f": {listed}" if len(counts) <= _MOST_NAMED else ""
        rows.append(("operators", "{:,} → {:,}".format(*reduction.operators) + listed))
    if reduction.kernel is not None:
        rows.append(("kernel", reduction.kernel))
    if reduction.script is not None:
        origin = "some are from the run" if reduction.has_real_values else "all made up"
        rows.append(("values", "{:,} → {:,}, ".format(*reduction.elements) + origin))
    if reduction.passes:
        rows.append(("passes", "\n".join(reduction.passes)))
    if reduction.needs:
        rows.append(("needs", "\n".join(reduction.needs)))
    if reduction.flaky:
        rows.append(("flaky", reduction.flaky))
    if reduction.standalone_script is not None:
        copy = reduction.standalone_script.name
        rows.append(("your pass", f"repro.py imports it; {copy} and the issue have a copy"))
    if reduction.stopped_early:
        rows.append(
            ("warning", "Shrinking was stopped early. More --seconds may give a smaller case.")
        )
    return rows + [("note", note) for note in reduction.notes]
