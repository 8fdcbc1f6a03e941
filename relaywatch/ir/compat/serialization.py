"""Loads TVM's JSON."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import tvm

from relaywatch.ir.compat.features import has_tvm_ffi

_OWN_ENDING = f'"tvm_version":"{tvm.__version__}"}}}}'


def load_json(text: str) -> Any:
    """Do as `tvm.ir.load_json`, but skip its slow upgrade of a text that this version saved."""
    if has_tvm_ffi() and text.endswith(_OWN_ENDING):
        return import_module("tvm_ffi.serialization").from_json_graph_str(text)
    return tvm.ir.load_json(text)
