"""Computes the SVG coordinates of the page's plot of error against step."""

from __future__ import annotations

import math
from dataclasses import dataclass

from relaywatch.results import Report, Status, Step

WIDTH, HEIGHT, LEFT = 1200, 176, 78
_UNKNOWN_Y, _TOP, _BOTTOM, _ZERO_Y = 14, 36, 124, 144
_MOST_TICKS = 5
_MOST_NUMBERS = 45
_LETTER_WIDTH = 6.7  # in the monospace font of the culprit's name


@dataclass(frozen=True)
class Point:
    """One step's marker. `is_numbered` says whether its index is printed on the axis."""

    step: Step
    x: float
    y: float
    is_numbered: bool


@dataclass(frozen=True)
class Plot:
    """What the template needs to draw the plot. `column` is the width given to each step."""

    points: list[Point]
    total: str  # a path through the errors against the original
    ticks: list[tuple[float, str]]
    column: float


def name_span(point: Point) -> tuple[float, float]:
    """Return the x and the width of a step's name, beside its marker and inside the plot."""
    width = min(_LETTER_WIDTH * len(point.step.pass_name), WIDTH - LEFT - 10)
    x = point.x + 12 if point.x + 12 + width < WIDTH - 10 else point.x - 12 - width
    return round(max(x, LEFT), 1), round(width, 1)


def error_plot(report: Report) -> Plot | None:
    """Return the plot of the steps that changed the module, or None if none did.

    The scale is logarithmic, with a row below it for zero error and one above for no figure.
    """
    steps = [step for step in report.steps if step.status is not Status.UNCHANGED]
    if not steps:
        return None
    errors = (error for step in steps for error in (step.error, step.total_error))
    powers = [math.log10(error) for error in errors if error and 0 < error < math.inf]
    low, high = math.floor(min([*powers, -7.5])), math.ceil(max([*powers, 0]))
    stride = math.ceil((high - low) / _MOST_TICKS)

    def height(power: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (power - low) / (high - low), 1)

    def y_of(error: float | None) -> float:
        if error is None or not 0 <= error < math.inf:
            return _UNKNOWN_Y
        return height(math.log10(error)) if error else _ZERO_Y

    column = (WIDTH - LEFT - 10) / len(steps)
    points, total, pen, is_wrong = [], [], "M", False
    for place, step in enumerate(steps):
        x = round(LEFT + column * (place + 0.5), 1)
        error = 0.0 if step.status is Status.EXACT else step.error
        if step.status.is_wrong and not error:
            error = None  # a NaN or a new shape, which must not be drawn as no error
        is_numbered = place % math.ceil(len(steps) / _MOST_NUMBERS) == 0
        points.append(Point(step, x, y_of(error), is_numbered))
        if place and step.module != steps[place - 1].module:
            pen, is_wrong = "M", False
        is_wrong |= step.status.is_wrong
        if step.total_error or (step.total_error == 0 and not is_wrong):
            total.append(f"{pen}{x} {y_of(step.total_error)}")
            pen = "L"
    ticks = [(height(p), f"1e{p}" if p else "1") for p in range(low, high + 1) if not p % stride]
    ticks.append((_ZERO_Y, "0"))
    if any(point.y == _UNKNOWN_Y for point in points):
        ticks.append((_UNKNOWN_Y, "no figure"))
    return Plot(points, " ".join(total), ticks, round(column, 1))
