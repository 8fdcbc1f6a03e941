"""The matrix of models and settings, as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from rich.cells import cell_len
from rich.text import Text

from relaywatch.report.text.terminal import inert
from relaywatch.sweep.output.failure_pattern import read_row
from relaywatch.sweep.output.wording import MARKS
from relaywatch.sweep.plan.axes import AXES, Setting, spell, varying
from relaywatch.sweep.results.runs import RunVerdict, Sweep, by_model

_LONGEST_TARGET = 8
STYLES = {
    **dict.fromkeys(RunVerdict, "yellow"),
    **dict.fromkeys((RunVerdict.DRIFT, RunVerdict.CRASH), "bold red"),
    RunVerdict.CLEAN: "green",
    RunVerdict.INAPPLICABLE: "dim",
}


def spans(settings: Sequence[Setting], axes: Sequence[str]) -> dict[str, list[list[Setting]]]:
    """Return, for each row of the heading, the columns under each of its cells."""
    return {
        axis: [list(group) for _, group in groupby(settings, attrgetter(*axes[:depth]))]
        for depth, axis in enumerate(axes, 1)
    }


def matrix(sweep: Sweep, width: int) -> Iterator[Text]:
    """Yield the matrix's lines, in several blocks if it is wider than `width`."""
    rows, settings = by_model(sweep.runs), sweep.settings
    values = varying(settings)
    targets = list(map(spell, values.get("target", ())))
    is_long = any(len(target) > _LONGEST_TARGET for target in targets)
    aliases = {target: f"T{number}" for number, target in enumerate(targets, 1) if is_long}
    margin = 2 + max(cell_len(inert(name)) for name in [*rows, *map(AXES.__getitem__, values)])
    marks = {(run.model, run.setting): run.verdict for run in sweep.runs}
    blocks = _blocks(settings, list(values), aliases, max(20, width - margin - 2))
    for block in blocks:
        heading, widths = _layout(block, list(values), aliases)
        yield Text()
        for axis, line in heading.items():
            yield Text(f"  {AXES[axis]:{margin}}{line}".rstrip(), "dim")
        for model, runs in rows.items():
            row = Text(f"  {inert(model)}{' ' * (margin - cell_len(inert(model)))}")
            for setting in block:
                outcome = marks[model, setting]
                row.append(f"{MARKS[outcome]:{widths[setting]}}", STYLES[outcome])
            row.append(f" {inert(read_row(runs))}" if block is blocks[-1] else "")
            row.rstrip()
            yield row
    for target, alias in aliases.items():
        yield Text(f"  {alias:{margin}}{inert(target)}", "dim")


def _blocks(
    settings: list[Setting], axes: list[str], aliases: dict[str, str], room: int
) -> list[list[Setting]]:
    """Split the columns into blocks that fit `room`, along the outermost axis that varies."""
    if len(settings) == 1 or sum(_layout(settings, axes, aliases)[1].values()) <= room:
        return [settings]
    groups = next(groups for groups in spans(settings, axes).values() if len(groups) > 1)
    middle = sum(map(len, groups[: len(groups) // 2]))
    halves = (settings[:middle], settings[middle:])
    return [block for half in halves for block in _blocks(half, axes, aliases, room)]


def _layout(
    settings: list[Setting], axes: list[str], aliases: dict[str, str]
) -> tuple[dict[str, str], dict[Setting, int]]:
    """Return the lines of the heading, and the width of each column."""
    widths = dict.fromkeys(settings, 2)
    cells: dict[str, list[tuple[str, list[Setting]]]] = {axis: [] for axis in axes}
    for axis, groups in reversed(spans(settings, axes).items()):
        for group in groups:
            text = spell(group[0].value(axis))
            text = aliases.get(text, inert(text)) if axis == "target" else text
            lacking = len(text) + 1 - sum(widths[setting] for setting in group)
            widths[group[-1]] += max(0, lacking) + (axis != axes[-1])
            cells[axis].append((text, group))
    heading = {
        axis: "".join(text.ljust(sum(widths[s] for s in group)) for text, group in row)
        for axis, row in cells.items()
    }
    return heading, widths
