"""The options that a sweep varies, and the parsing of their lists of values."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import product

from relaywatch.errors import UsageError

Value = int | str | None
# Outermost first, each with the word for it.
AXES = {
    "target": "target",
    "layout": "layout",
    "batch": "batch",
    "opt_level": "level",
    "seed": "seed",
}
ORDERED = ("batch", "opt_level")
_MOST_SETTINGS = 10_000
_UNSET = ("default", "none")
# A comma also separates the values of one option, as in -mattr=+avx2,+fma.
_STARTS_A_TARGET = re.compile(
    r"\s*(\{|\w+/|(default|none|llvm|c|cuda|nvptx|rocm|opencl|vulkan|metal|webgpu)\s*(\s-|,|$))"
)


@dataclass(frozen=True)
class Setting:
    """One value on each axis. None leaves the choice to `relaywatch check`."""

    target: str | None = None
    layout: str | None = None
    batch: int | None = None
    opt_level: int = 3
    seed: int = 0

    def value(self, axis: str) -> Value:
        """Return its value on one of `AXES`."""
        found: Value = getattr(self, axis)
        return found

    def arguments(self) -> list[str]:
        """Return the arguments of `relaywatch check` that choose it."""
        chosen = {axis: value for axis, value in asdict(self).items() if value is not None}
        return [f"--{axis.replace('_', '-')}={value}" for axis, value in chosen.items()]

    def label(self, axes: Sequence[str] | None = None) -> str:
        """Describe it on `axes`, or else by each value that is set, as in any other sweep."""
        shown = axes or [axis for axis in AXES if self.value(axis) is not None]
        return ", ".join(f"{AXES[axis]} {spell(self.value(axis))}" for axis in shown)


def spell(value: Value) -> str:
    """Return a value as it is shown to users."""
    return "default" if value is None else str(value)


def varying(settings: Sequence[Setting]) -> dict[str, list[Value]]:
    """Return the axes on which the settings differ, each with its values in order."""
    values = {axis: list(dict.fromkeys(s.value(axis) for s in settings)) for axis in AXES}
    for axis in ORDERED:
        values[axis].sort(key=lambda value: int(value or 0))
    return {axis: found for axis, found in values.items() if len(found) > 1}


def parse_settings(
    *,
    target: Sequence[str] = (),
    layout: Sequence[str] = (),
    batch: Sequence[str] = (),
    opt_level: Sequence[str] = (),
    seed: Sequence[str] = (),
) -> list[Setting]:
    """Return every combination of the values in the options of those names."""
    targets = _names([piece for text in target for piece in _split_targets(text)], _target)
    layouts = _names([word for text in layout for word in _words(text)], _layout)
    batches: Sequence[int | None] = _numbers("--batch", batch, 1, 10**9)
    levels = _numbers("--opt-level", opt_level, 0, 4) or [3]
    seeds = _numbers("--seed", seed, 0, 2**63) or [0]
    batches = batches or [None]
    total = len(targets) * len(layouts) * len(batches) * len(levels) * len(seeds)
    if total > _MOST_SETTINGS:
        raise UsageError(f"These options make {total:,} settings for each model. Give fewer.")
    return [Setting(*values) for values in product(targets, layouts, batches, levels, seeds)]


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split() or [""]


def _names(words: Sequence[str], parse: Callable[[str], str]) -> list[str | None]:
    values = [None if word.lower() in _UNSET else parse(word) for word in words]
    return list(dict.fromkeys(values)) or [None]


def _layout(word: str) -> str:
    if word.upper() not in ("NCHW", "NHWC"):
        raise UsageError(f"Bad --layout {word!r}. Give some of default,NCHW,NHWC.")
    return word.upper()


def _target(text: str) -> str:
    if not text:
        raise UsageError("A --target is empty. Write them as 'llvm,llvm -mcpu=skylake'.")
    return text


def _split_targets(text: str) -> list[str]:
    pieces, depth = [""], 0
    for place, char in enumerate(text):
        depth += (char in "[{") - (char in "]}")
        is_in_an_option = re.search(r"\s-[\w-]+=\S*$", pieces[-1])
        is_next = not is_in_an_option or _STARTS_A_TARGET.match(text, place + 1)
        if char == "," and depth == 0 and is_next:
            pieces.append("")
        else:
            pieces[-1] += char
    return [piece.strip() for piece in pieces]


def _numbers(option: str, texts: Sequence[str], least: int, most: int) -> list[int]:
    numbers: set[int] = set()
    for word in (word for text in texts for word in _words(text)):
        match = re.fullmatch(r"([0-9]{1,18})(?:(?:-|\.\.)([0-9]{1,18}))?", word)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (-1, -1)
        if not least <= first <= last <= most:
            bounds = f"from {least} to {most}" if most < 10 else f"of at least {least}"
            raise UsageError(
                f"Bad {option} {word!r}. Give whole numbers {bounds}, as in 1,2,3 or 1-3."
            )
        if last - first >= _MOST_SETTINGS:
            raise UsageError(f"Bad {option} {word!r}: that is {last - first + 1:,} values.")
        numbers.update(range(first, last + 1))
    return sorted(numbers)
