"""Writes a module as source for a script: its IR as text, with its constants set apart."""

from __future__ import annotations

import re
from typing import Any

import tvm

from relaywatch.data.cuts import Listing
from relaywatch.ir.dialects import dialect_of_module
from relaywatch.ir.editing.tvmscript import Printed, parses_as
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.printing import module_text

_MOST_COMMENT_LINES = 200


def listing(module: Any, *, exact: bool = True) -> Listing | None:
    """Return readable source for the module, or None if its text does not parse back.

    Unless `exact`, the text may parse as a module that is not structurally equal to this one.
    """
    try:
        if ModuleView.of(module).graph:
            return dialect_of_module(module).repro_source.listing(module, exact=exact)
        printed = Printed.of(module)
        is_sound = parses_as(printed.body, printed.scope(), module if exact else None)
        return Listing(printed.imports, printed.symbols + printed.body) if is_sound else None
    except Exception:  # the printers and the parsers can raise any type of error
        return None


def json_listing(module: Any) -> Listing:
    """Return source that loads the module from JSON, with its text in a comment.

    This works for any module, but only this release of TVM is sure to read it.
    """
    text = re.sub(r"\n *", "", tvm.ir.save_json(module))
    lines = [line for line in module_text(module).split("\n") if line and line[0] != "#"]
    comment = "".join(f"# {ascii(line)[1:-1]}\n" for line in lines[:_MOST_COMMENT_LINES])
    return Listing((), f"{comment}Module = tvm.ir.load_json({text!a})")


def to_json(module: Any) -> str:
    """Return the module in TVM's own JSON format."""
    return str(tvm.ir.save_json(module))
