"""Writes the terminal summary of `relaywatch tuning --against`, and phrases for its chart.

The first log is called A, and the one that it is compared with B.
"""

from __future__ import annotations

from rich.text import Text

from relaywatch.data.text import counted, describe_seconds
from relaywatch.report.text import audit, terminal, wording
from relaywatch.report.text.numbers import number
from relaywatch.results._enum import TextEnum
from relaywatch.results.audits import Pair, Side, SpeedComparison, Timing

DEFAULT = "the untuned default"
_HEADINGS = ("", "record", "recorded", "measured", "calls", "total")


class Speed(TextEnum):
    """How the first log compares with the second. The values are also the chart's CSS classes."""

    FASTER = "faster"
    SLOWER = "slower"
    ALIKE = "alike"
    UNKNOWN = "unknown"


_STYLES = {Speed.FASTER: "green", Speed.SLOWER: "red", Speed.ALIKE: "dim", Speed.UNKNOWN: "yellow"}


def timing(measured: Timing | None) -> str:
    """Format a median and its spread, such as "114 µs ±30%"."""
    if measured is None:
        return "not measured"
    spread = (measured.high - measured.low) / (2 * measured.median) if measured.median else 0
    return f"{describe_seconds(measured.median)} ±{spread:.0%}"


def relative_speed(first: Timing, second: Timing) -> Speed:
    """Return whether the first timing is clearly faster, clearly slower, or neither."""
    if first.is_clearly_below(second):
        return Speed.FASTER
    return Speed.SLOWER if second.is_clearly_below(first) else Speed.ALIKE


def _ratio(first: Timing, second: Timing) -> str:
    slow, fast = sorted((first.median, second.median), reverse=True)
    return f"{number(slow / fast, 3)}× {relative_speed(first, second)}"


def _summed(sides: list[Side]) -> Timing:
    parts = [(side.calls, side.measured) for side in sides if side.measured]
    return Timing(*(sum(n * vars(t)[key] for n, t in parts) for key in ("median", "low", "high")))


def headline(comparison: SpeedComparison) -> str:
    """Return which log is faster: on the whole model if it was timed, else on the workloads."""
    first, second, scope = comparison.model_log, comparison.model_against, comparison.model
    if first is None or second is None:
        if not (pairs := comparison.measured):
            return "inconclusive: no workload could be timed"
        first, second = _summed([p.log for p in pairs]), _summed([p.against for p in pairs])
        scope = counted(len(pairs), "workload")
    other = comparison.against or DEFAULT
    if relative_speed(first, second) is Speed.ALIKE:
        return f"{comparison.log} and {other} are equally fast on {scope}, as far as can be told"
    return f"{comparison.log} is {_ratio(first, second)} than {other} on {scope}"


def remark(pair: Pair) -> str:
    """Return the difference on one workload in words, or why it was not measured."""
    first, second = pair.log.measured, pair.against.measured
    if pair.difference is None:
        return pair.log.problem or pair.against.problem or ""
    change = describe_seconds(pair.difference, signed=True)
    if first is None or second is None or pair.log.calls != pair.against.calls:
        return f"{change}, from {counted(pair.log.calls, 'call')} against {pair.against.calls}"
    if pair.is_same_schedule:
        return "the same schedule in both"
    if relative_speed(first, second) is Speed.ALIKE:
        return f"{change}, within the spread"
    return f"{change}, A is {_ratio(first, second)}"


def speed_of(pair: Pair) -> Speed:
    """Return how A compares with B on one workload, which sets the colour of its remark."""
    first, second = pair.log.measured, pair.against.measured
    if pair.difference is None or first is None or second is None:
        return Speed.UNKNOWN
    if pair.log.calls != pair.against.calls:
        return Speed.SLOWER if pair.difference > 0 else Speed.FASTER
    return relative_speed(first, second)


def cells(side: Side) -> list[str]:
    """Return one side's record, recorded time, measured time, calls and total."""
    return [
        "default" if side.line is None else f"line {side.line}",
        "-" if side.recorded_seconds is None else describe_seconds(side.recorded_seconds),
        timing(side.measured),
        str(side.calls),
        "-" if side.total is None else describe_seconds(side.total),
    ]


def total_rows(comparison: SpeedComparison) -> list[wording.Row]:
    """Return the totals of the listed kernels and of the whole model, and what is left over."""

    def row(label: str, first: str, second: str, change: float) -> wording.Row:
        return label, f"A {first}, B {second}: {describe_seconds(change, signed=True)}"

    pairs, rows = comparison.measured, []
    first, second = _summed([p.log for p in pairs]), _summed([p.against for p in pairs])
    explained = first.median - second.median
    if pairs:
        rows.append(
            row(
                "these kernels",
                describe_seconds(first.median),
                describe_seconds(second.median),
                explained,
            )
        )
    if comparison.model_log and comparison.model_against:
        change = comparison.model_log.median - comparison.model_against.median
        whole = timing(comparison.model_log), timing(comparison.model_against)
        rest = describe_seconds(change - explained, signed=True)
        rows.append(row("whole model", *whole, change))
        rows.append(("unexplained", f"{rest}: other kernels, fusion, caches and noise"))
    return rows


def legend(comparison: SpeedComparison) -> list[wording.Row]:
    """Return the rows that say which logs A and B are."""
    return [("A", comparison.log), ("B", comparison.against or DEFAULT)]


def summary(comparison: SpeedComparison) -> Text:
    """Return the whole summary, with two lines of figures for each workload."""
    count = len(_HEADINGS) if comparison.model else len(_HEADINGS) - 2
    blocks = [
        [["A", *cells(pair.log)][:count], ["B", *cells(pair.against)][:count]]
        for pair in comparison.workloads
    ]
    rows = [list(_HEADINGS[:count]), *(row for block in blocks for row in block)]
    widths = [max(len(row[column]) for row in rows) for column in range(count)]

    def line(row: list[str]) -> str:
        return "    " + "   ".join(cell.rjust(w) for cell, w in zip(row, widths, strict=True))

    lines = [Text(terminal.inert(headline(comparison)), "bold"), *audit.table(legend(comparison))]
    lines += [Text(), Text(line(rows[0]), "dim")] if blocks else []
    for pair, (first, second) in zip(comparison.workloads, blocks, strict=True):
        style = _STYLES[speed_of(pair)]
        lines.append(Text(f"  {terminal.inert(pair.workload)}"))
        lines.append(Text.assemble(line(first), (f"   {terminal.inert(remark(pair))}", style)))
        lines.append(Text(line(second)))
    lines += audit.table(total_rows(comparison))
    lines += audit.table(audit.aside_rows(comparison.bad_lines, comparison.warnings))
    return Text("\n").join(lines)
