"""Words where a wrong step goes wrong: the rewrite of a graph, or the store of a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from relaywatch.results import WrongRewrite, WrongStore

_MOST_BINDINGS = 4


def rewrite_rows(rewrite: WrongRewrite | None) -> list[tuple[str, str]]:
    """Return which of a pass's rewrites is wrong, and how many are right, if it made several."""
    if rewrite is None or (rewrite.wrong, rewrite.right) == (1, 0):
        return []
    if rewrite.right is None:
        count = f"at least {rewrite.wrong} are wrong, and this is the first"
    elif rewrite.wrong == 1:
        others = "the other is" if rewrite.right == 1 else f"the other {rewrite.right} are"
        count = f"1 of {rewrite.right + 1}; {others} right"
    else:
        count = f"{rewrite.wrong} of {rewrite.wrong + rewrite.right}, and this is the first"
    sides = [("  before", _bindings(rewrite.before)), ("  after", _bindings(rewrite.after))]
    return [("wrong rewrite", count), *sides]


def _bindings(bindings: Sequence[str]) -> str:
    shown = ["…"] * (len(bindings) > _MOST_BINDINGS) + list(bindings[-_MOST_BINDINGS:])
    return "; ".join(shown) or "nothing"


def store_rows(store: WrongStore | None) -> list[tuple[str, str]]:
    """Return the first wrong store: its element, both values and its statement."""
    if store is None:
        return []
    element = f"{store.buffer}[{', '.join(map(str, store.indices))}]"
    if store.statement is None:
        return [("missing store", f"nothing writes {element}, which should be {store.expected}")]
    line = "" if store.line is None else f"line {store.line}: "
    values = f"{element} gets {store.actual}, and should get {store.expected}"
    return [("first wrong store", f"{values}\n{line}{store.statement}")]
