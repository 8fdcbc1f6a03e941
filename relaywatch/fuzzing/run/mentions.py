"""Reads the source of the user's passes for the operators that they are likely to rewrite."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from relaywatch.ir.generating import Generator

# The operator that is lowered to each node of TIR.
_OF_NODES = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Mod": "mod",
    "FloorDiv": "floor_divide",
    "FloorMod": "floor_mod",
    "Min": "minimum",
    "Max": "maximum",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
    "EQ": "equal",
    "NE": "not_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
    "Cast": "astype",
    "Select": "where",
}
_MENTION = re.compile(
    r"""(?:\b(?:relax|R|op)\.|["'])(?:relax\.|op\.)*([a-z]\w*(?:\.[a-z]\w*)?)"""
    rf"|\.({'|'.join(_OF_NODES)})\b"
)


def mentioned_operators(files: Iterable[Path], generator: Generator) -> tuple[str, ...]:
    """Return the operators that the source of passes names, or whose TIR it does, in order."""
    known = generator.operators()
    sources = (file.read_text(errors="replace") for file in files)
    found = (each for source in sources for each in _MENTION.findall(source))
    names = (name or _OF_NODES[node] for name, node in found)
    spellings = (each for name in names for each in (name, f"nn.{name}"))
    return tuple(name for name in spellings if name in known)
