"""Prints a module as TVMScript, and parses it back."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tvm
import tvm.script

from relaywatch.ir.compat.nodes import structural_equal
from relaywatch.ir.compat.script import parsable

_IMPORT = re.compile(r"^# (from \S+ import (?:\w+ as )?(\w+))$", re.MULTILINE)
_SYMBOL = re.compile(r"^\w+ = TypeVar\(.*\)\n", re.MULTILINE)
_LATE_SYMBOL = re.compile(r" = T\.int\d+\(\)$", re.MULTILINE)


@dataclass(frozen=True)
class Printed:
    """A module's TVMScript, in parts."""

    head: str  # what comes before the module, such as the table of its constants
    body: str
    imports: tuple[str, ...]  # those that the body needs
    symbols: str = ""  # the statements that declare its symbolic sizes

    @staticmethod
    def of(module: Any) -> Printed:
        """Print a module, without the comments that name its implicit root blocks."""
        text = parsable(module.script(show_meta=True))
        head, start, rest = text.partition("\n@I.ir_module")
        body = start + rest
        used = [line for line, name in _IMPORT.findall(text) if re.search(rf"\b{name}\.", body)]
        symbols = "".join(_SYMBOL.findall(head + "\n"))
        used += ["from typing import TypeVar"] * bool(symbols)
        # Python must not evaluate a signature that uses a size which its body declares, nor a
        # kernel's that uses a `TypeVar`.
        if _LATE_SYMBOL.search(body) or (symbols and "@T.prim_func" in body):
            used.append("from __future__ import annotations")
        body = re.sub(r"(?m)^ *# with T\.s?block.*\n", "", body).strip()
        return Printed(_SYMBOL.sub("", head + "\n"), body, tuple(used), symbols)

    def scope(self) -> dict[str, Any]:
        """Return the names that a script has once it has imported `tvm` and run `imports`."""
        scope: dict[str, Any] = {"tvm": tvm}
        for statement in (*self.imports, self.symbols):
            exec(statement, scope)
        return scope


def parses_as(source: str, scope: dict[str, Any], module: Any | None) -> bool:
    """Whether the source parses, and is structurally equal to `module` if that is given."""
    try:
        parsed = tvm.script.from_source(source, scope)
    except Exception:  # the parser's builders can raise any type of error
        return False
    return module is None or structural_equal(parsed, module, map_free_vars=True)


def with_sizes(module: Any, sizes: dict[int, int]) -> Any:
    """Resize a module of kernels, by replacing each number in its text that is a key of `sizes`."""
    text = re.sub(
        r"(?<![\w.\"])\d+(?![\w.\"])",
        lambda m: str(sizes.get(int(m[0]), m[0])),
        parsable(module.script()),
    )
    return tvm.script.from_source(text)


def load_parser() -> None:
    """Make TVM import its parser now. It otherwise does so when the parser is first used."""
    with suppress(Exception):
        tvm.script.from_source("")
