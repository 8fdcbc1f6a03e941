"""TVMScript's printer and parser, on every version."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any, TypeVar

import tvm
import tvm.script

from relaywatch.ir.compat.features import has_script_ir
from relaywatch.ir.compat.nodes import TIR_PACKAGES


def tir_script_names() -> dict[str, Any]:
    """Return the names that printed TIR uses. The printer writes their imports only as comments."""
    modules = {"I": tvm.script.ir} if has_script_ir() else {}
    package = TIR_PACKAGES[0]  # which `tvm.script` imports by itself only on some versions
    modules["T"] = getattr(tvm.script, package, None) or import_module(f"tvm.script.{package}")
    return {"tvm": tvm, "TypeVar": TypeVar, **modules}


def parsable(text: str) -> str:
    """Add the argument of `T.realize` that old printers leave out and their parsers require."""
    return re.sub(r"(T\.realize\(\w+\[.*\])\)", r'\1, "")', text)
