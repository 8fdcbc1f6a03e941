"""Replaces every float type in a saved kernel by float64."""

from __future__ import annotations

import re

from relaywatch.data.dtypes import is_float
from relaywatch.ir.tir.analysis.contents import KernelContents
from relaywatch.ir.tir.nodes import BLOCKS

_FLOAT_TYPE = re.compile(r'("dtype": ?")[a-z0-9_]*float[a-z0-9_]*?((?:x\d+)?")')
# These depend on the width of a float: its bits, its address, or a function made for it.
_WIDTH_BOUND = (
    "reinterpret",
    "call_extern",
    "call_pure_extern",
    "call_llvm_intrin",
    "call_llvm_pure_intrin",
    "tvm_call_packed",
    "tvm_call_packed_lowered",
    "tvm_struct_get",
    "handle_add_byte_offset",
    "nextafter",
)


def widen(text: str, contents: KernelContents) -> str | None:
    """Return the JSON of the widened kernel, or None if it would not mean the same."""
    if (
        contents.calls(*_WIDTH_BOUND)
        or contents.has("AllocateConst")
        or _may_share_storage(contents)
    ):
        return None
    return _FLOAT_TYPE.sub(r"\1float64\2", text)


def _may_share_storage(contents: KernelContents) -> bool:
    """Storage planning lets buffers of different types share bytes, counted in the old widths."""
    stored = contents.stored_dtypes
    is_planned = not contents.has(*BLOCKS) and contents.has("AllocBuffer", "Allocate")
    return is_planned and len(stored) > 1 and any(map(is_float, stored))
