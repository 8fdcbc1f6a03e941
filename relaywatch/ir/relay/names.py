"""Asks Relay's printer what it calls each value of a module, such as `%8` or `%x1`."""

from __future__ import annotations

import re
from typing import Any

from relaywatch.ir.tir.nodes import kind_of

RESULT = "result"  # the last expression of the entry function, to which the printer gives no name
_MARK = re.compile(r" /\*#(\d+)\*/")
_NUMBERED = re.compile(r"%\d+(?= = )")


def printed_names(module: Any) -> dict[Any, str]:
    """Return the name of each variable, call and `if`.

    A function's last expression is missing, and goes by the name of the function's call.
    """
    marked: list[Any] = []

    def mark(expr: Any) -> str:
        if kind_of(expr) not in ("Var", "Call", "If"):
            return ""
        marked.append(expr)
        return f" /*#{len(marked) - 1}*/"

    names: dict[Any, str] = {}
    branches: list[str | None] = []  # for each open brace, its name if it is an `if`
    for line in map(str.strip, str(module.astext(False, mark)).split("\n")):
        values, variables = [], []
        for found in _MARK.finditer(line):
            expr = marked[int(found[1])]
            if kind_of(expr) == "Var":
                names[expr] = _variable_name(str(expr.name_hint), line[: found.start()])
                variables.append(names[expr])
            else:
                values.append(expr)
        if line.startswith("}"):
            name = branches.pop() if branches else None
        elif numbered := _NUMBERED.match(line):
            name = numbered[0]
        elif line.startswith("let ") and variables:
            name = variables[0]
        else:
            name = branches[-1] if branches else None
        if line.endswith("{"):
            branches.append(name if re.search(r"(^| )(if \(.*\)|else) \{$", line) else None)
        if values and name:
            names[values[-1]] = name
    return names


def _variable_name(hint: str, text: str) -> str:
    """Find a variable in the text that ends with it. The printer may add a "v" and a number."""
    found: list[str] = re.findall(rf"%v?{re.escape(hint)}\d*(?=[: ]|$)", text[-len(hint) - 2000 :])
    return found[-1] if found else f"%{hint}"
