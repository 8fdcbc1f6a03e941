"""Diffs two printed functions, ignoring variables that were renamed consistently.

Lines are aligned with their variables blanked out. Two aligned lines are then equal only if each
variable in the old line corresponds to the variable at the same place in the new one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, takewhile

from relaywatch.data.text import counted
from relaywatch.explain.diff.sequences import common_runs
from relaywatch.results import TextDiff

_CONTEXT = 3
_LONGEST_LINE = 1000
_MOST_CHARACTERS = 1_000_000  # of a function that is kept whole
_TOKEN = re.compile(
    r"""( meta(?:data)?\[[^\]]*\]\[\d+\]  # a constant, whose number is as arbitrary as a name
        | "(?:[^"\\]|\\.)*"
        | %\w+(?:\.[^\W\d]\w*)*
        | (?<![\w.@])(?![TRI]\.)[^\W\d]\w*  # a word that is not a member or a namespace
    )""",
    re.VERBOSE,
)
_DEFINITION = re.compile(
    r"\s*(?:for ([\w, ]+) in |with .* as ([\w, ()]+):$|(?:let )?(%?\w[\w, ]*)(?::[^=]| = ))"
)
_HEADER = re.compile(r"\s*(?:%\w+ = )?(?:def|fn) ")
_PARAMETER = re.compile(r"[(,] ?(%?[\w.]+)(?=:| \{)")
_CALLEE = re.compile(r" = (?:R\.call_tir\()?[\w.]+[(,]")
_STORE = re.compile(r"^ *(\w+)\[.*\] = ", re.MULTILINE)
_Row = tuple[str, int, str]  # a line's mark, its number after the step (from 1), and its text
_WORD = re.compile(r"%?\w+")


@dataclass(frozen=True)
class _Line:
    parts: tuple[str, ...]  # text and variables in turn
    defines: frozenset[str]
    number: int

    @property
    def variables(self) -> tuple[str, ...]:
        return self.parts[1::2]

    @property
    def skeleton(self) -> tuple[str, ...]:
        """The line with its variables blanked out. Constants stay distinct from variables."""
        return (*self.parts[::2], *["constant" if n[-1] == "]" else "" for n in self.variables])

    @property
    def callee(self) -> str | None:
        """The call's text up to its arguments, if the line assigns a call to one variable."""
        found = _CALLEE.search("".join(self.parts)) if len(self.defines) == 1 else None
        return found and found[0]


def diff_texts(
    name: str, before: str, after: str, most_lines: int, *, with_names: bool = False
) -> TextDiff | None:
    """Return a diff of up to `most_lines` lines, or None if only variable names differ.

    With `with_names`, a new name is a difference too.
    """
    rows = list(_rows(before, after, with_names=with_names))
    marks = [mark for mark, _, _ in rows]
    if set(marks) <= {" "}:
        return None
    lines = list(_hunks(rows))
    omitted = max(0, len(lines) - most_lines)
    return TextDiff(name, tuple(lines[:most_lines]), marks.count("+"), marks.count("-"), omitted)


def whole_diff(name: str, before: str, after: str) -> TextDiff:
    """Return every line of `after`, blank or not, with the removed lines among them."""
    source, rows, done = after.split("\n"), list(_rows(before, after)), 0
    lines = []
    for mark, number, text in rows:
        lines += [f" {line}" for line in source[done : number - 1]]
        lines.append(mark + text)
        done = max(done, number - (mark == "-"))
    kept = len(list(takewhile(_MOST_CHARACTERS.__ge__, accumulate(map(len, lines)))))
    marks = [mark for mark, _, _ in rows]
    return TextDiff(
        name, tuple(lines[:kept]), marks.count("+"), marks.count("-"), len(lines) - kept
    )


def shortened(line: str) -> str:
    """Cut a very long line, and say how much was cut."""
    rest = len(line) - _LONGEST_LINE
    return f"{line[:_LONGEST_LINE]} … {counted(rest, 'more character')}" if rest > 0 else line


@lru_cache(32)  # the text after one step is the text before the next
def _parse(text: str, with_names: bool) -> list[_Line]:
    numbered = enumerate(text.split("\n"), 1)
    lines = {number: line for number, line in numbered if line.strip() and line[0] != "#"}
    if with_names:
        return [_Line((line,), frozenset(), number) for number, line in lines.items()]
    defined = [_defined_in(line) for line in lines.values()]
    known = frozenset().union(*defined)
    parsed = []
    for (number, line), defines in zip(lines.items(), defined, strict=True):
        pieces = _TOKEN.split(line)
        parts = [pieces[0]]
        for token, rest in zip(pieces[1::2], pieces[2::2], strict=True):
            is_variable = token in known or token[0] == "%" or token[-1] == "]"
            if is_variable and not rest.startswith("="):
                parts += (token, rest)
            else:
                parts[-1] += token + rest
        parsed.append(_Line(tuple(parts), defines, number))
    return parsed


def _defined_in(line: str) -> frozenset[str]:
    if _HEADER.match(line):
        return frozenset([*_PARAMETER.findall(line), *re.findall(r"^\s*(%\w+) = ", line)])
    found = _DEFINITION.match(line)
    return frozenset(_WORD.findall(found[found.lastindex or 0])) if found else frozenset()


class _Renaming:
    """A one-to-one map from old names to new ones.

    It holds only for the current line, since printers reuse a name in separate scopes.
    A buffer that is stored to is renamed only by a definition that is otherwise the same, since
    another definition may give it another buffer's memory.
    """

    def __init__(self, stored: frozenset[str]) -> None:
        self._stored = stored
        self._forward: dict[str, str] = {}
        self._backward: dict[str, str] = {}

    def _bind(self, was: str, now: str) -> None:
        self.forget({was}, {now})
        self._forward[was], self._backward[now] = now, was

    def forget(self, olds: set[str], news: set[str]) -> None:
        for was in olds & self._forward.keys():
            del self._backward[self._forward.pop(was)]
        for now in news & self._backward.keys():
            del self._forward[self._backward.pop(now)]

    def skip(self, olds: Sequence[_Line], news: Sequence[_Line]) -> None:
        """Update the map past lines that changed.

        A loop variable that keeps its name, or the result of the same callee, is still one
        variable.
        """
        was, now = ({name for line in side for name in line.defines} for side in (olds, news))
        self.forget(was, now)
        for line in olds:
            for name in line.defines & now if line.parts[0].strip() == "for" else ():
                self._bind(name, name)
        before, after = (
            [(callee, *line.defines) for line in side if (callee := line.callee)]
            for side in (olds, news if olds else ())
        )
        for block in common_runs([call[0] for call in before], [call[0] for call in after]):
            for offset in range(block.size):
                old, new = before[block.a + offset][1], after[block.b + offset][1]
                if old == new or old not in self._stored:
                    self._bind(old, new)

    def accepts(self, old: _Line, new: _Line) -> bool:
        """Return whether two aligned lines are equal under the map, and extend the map."""
        is_loop = old.parts[0].strip() == "for"
        if is_loop and old.defines == new.defines and len(old.defines) > 1:
            self.skip([old], [new])  # loops that were reordered, not renamed
        else:
            self.forget(set(old.defines), set(new.defines))
        is_same, buffers = True, set()
        for was, now in zip(old.variables, new.variables, strict=True):
            if was not in self._forward and now not in self._backward:
                buffers |= {was} & self._stored - {now}
                self._forward[was], self._backward[now] = now, was
            is_same &= self._forward.get(was) == now
        is_same &= buffers <= old.defines
        self.forget(set() if is_same else buffers, set())
        return is_same

    def shown(self, old: _Line) -> str:
        """Return an old line with the new names."""
        parts = list(old.parts)
        # An old name that has passed to another variable gets a prime, so they are not confused.
        parts[1::2] = [
            self._forward.get(name, name + "'" * (name in self._backward)) for name in old.variables
        ]
        return "".join(parts)


def _rows(before: str, after: str, *, with_names: bool = False) -> Iterator[_Row]:
    """Yield the rows of the diff. A removed line has the number of the line that follows it."""
    old, new = _parse(before, with_names), _parse(after, with_names)
    numbers = [*(line.number for line in new), new[-1].number + 1 if new else 1]
    renaming, was, now = _Renaming(frozenset(_STORE.findall(before))), 0, 0
    for block in common_runs([line.skeleton for line in old], [line.skeleton for line in new]):
        renaming.skip(old[was : block.a], new[now : block.b])
        yield from (("-", numbers[now], renaming.shown(line)) for line in old[was : block.a])
        yield from (("+", line.number, "".join(line.parts)) for line in new[now : block.b])
        was, now = block.a + block.size, block.b + block.size
        for earlier, line in zip(old[block.a : was], new[block.b : now], strict=True):
            text = "".join(line.parts)
            if renaming.accepts(earlier, line):
                yield " ", line.number, text
            else:
                shown = renaming.shown(earlier)
                yield "-", line.number, "".join(earlier.parts) if shown == text else shown
                yield "+", line.number, text


def _hunks(rows: Sequence[_Row]) -> Iterator[str]:
    changed = (index for index, row in enumerate(rows) if row[0] != " ")
    near = {index + step for index in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    for index, (mark, number, text) in enumerate(rows):
        if index in near:
            if index and index - 1 not in near:
                yield f"@@ line {number}"
            yield mark + shortened(text)
    if (rest := len(rows) - 1 - max(near)) > 0:
        yield f"@@ {counted(rest, 'more line')}, unchanged"
