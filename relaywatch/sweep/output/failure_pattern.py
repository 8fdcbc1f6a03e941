"""Describes the settings at which a model is wrong, as in "only at batch ≥ 2 with level 3"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from relaywatch.sweep.plan.axes import AXES, ORDERED, Setting, Value, spell, varying
from relaywatch.sweep.results.runs import RunVerdict, SweepRun

Box = dict[str, set[Value]]  # the settings that have one of these values on each axis
_MOST_BOXES = 3
_NOT_CHECKED = {
    RunVerdict.INCONCLUSIVE: "inconclusive",
    RunVerdict.ERROR: "could not run",
    RunVerdict.PENDING: "not run yet",
}


def read_row(runs: Sequence[SweepRun]) -> str:
    """Sum up one model's runs in a phrase."""
    wrong = [run.setting for run in runs if run.verdict.is_wrong]
    right = [run.setting for run in runs if run.verdict is RunVerdict.CLEAN]
    counts = Counter(run.verdict for run in runs)
    if len(counts) == 1 and runs[0].verdict in _NOT_CHECKED:
        return _NOT_CHECKED[runs[0].verdict]
    notes = [f"{counts[o]} {words}" for o, words in _NOT_CHECKED.items() if counts[o]]
    rest = ", ".join(notes + ["its batch size is fixed"] * (RunVerdict.INAPPLICABLE in counts))
    if not wrong and not right:
        return f"not checked ({rest})"
    found = f"wrong {where(wrong, right, len(runs))}".strip() if wrong else "clean"
    if not rest:
        return found
    return f"{found} ({rest})" if wrong else f"clean where it was checked ({rest})"


def where(wrong: Sequence[Setting], right: Sequence[Setting], total: int) -> str:
    """Describe what sets the `wrong` settings apart from the `right` ones.

    It claims nothing about other settings. The sweep has `total` in all.
    """
    if not right:
        if len(wrong) == total:
            return "at every setting" if total > 1 else ""
        return "at every setting that was checked"
    axes = varying([*wrong, *right])
    boxes = _cover(wrong, right, axes)
    if boxes is None:
        return f"at {len(wrong)} of {len(wrong) + len(right)} settings, in no simple pattern"
    return "only at " + ", and at ".join(_describe(box, axes) for box in boxes)


def _cover(
    wrong: Sequence[Setting], right: Sequence[Setting], axes: Mapping[str, list[Value]]
) -> list[Box] | None:
    """Find a few boxes that hold every wrong setting and no right one, or return None."""
    boxes: list[Box] = []
    left = list(wrong)
    while left:
        if len(boxes) == 2 * _MOST_BOXES:
            return None
        orders = [[*list(axes)[first:], *list(axes)[:first]] for first in range(len(axes))]
        grown = [_grow(left[0], order, wrong, right, axes) for order in orders]
        boxes.append(max(grown, key=lambda box: len(_inside(box, left))))
        left = [setting for setting in left if not _inside(boxes[-1], [setting])]
    for box in list(boxes):
        others = [other for other in boxes if other is not box]
        if all(any(_inside(other, [s]) for other in others) for s in _inside(box, wrong)):
            boxes = others
    return boxes if len(boxes) <= _MOST_BOXES else None


def _grow(
    start: Setting,
    order: Sequence[str],
    wrong: Sequence[Setting],
    right: Sequence[Setting],
    axes: Mapping[str, list[Value]],
) -> Box:
    box = {axis: {start.value(axis)} for axis in axes}
    for axis in order:
        across = {**box, axis: set(axes[axis])}
        box[axis] = {setting.value(axis) for setting in _inside(across, wrong)}
        box[axis] -= {setting.value(axis) for setting in _inside(across, right)}
    for axis in order:  # drop a condition that excludes no right setting, as it would mislead
        if not _inside({**box, axis: set(axes[axis])}, right):
            box[axis] = set(axes[axis])
    return box


def _inside(box: Box, settings: Sequence[Setting]) -> list[Setting]:
    return [s for s in settings if all(s.value(axis) in values for axis, values in box.items())]


def _describe(box: Box, axes: Mapping[str, list[Value]]) -> str:
    first, *rest = [
        f"{AXES[axis]} {_values(box[axis], values, axis in ORDERED)}"
        for axis, values in axes.items()
        if len(box[axis]) < len(values)
    ]
    return f"{first} with {' and '.join(rest)}" if rest else first


def _values(chosen: Collection[Value], values: Sequence[Value], is_ordered: bool) -> str:
    some = [value for value in values if value in chosen]
    if is_ordered and len(some) > 1:
        if some == values[-len(some) :]:
            return f"≥ {some[0]}"
        if some == values[: len(some)]:
            return f"≤ {some[-1]}"
    *others, last = map(spell, some)
    return f"{', '.join(others)} or {last}" if others else last
