"""A kernel as saved text, with the kernels that it calls."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tvm

from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Blob
from relaywatch.ir.tir.nodes import is_device_kernel, kind_of, post_order

_LAUNCH = re.compile("call_ffi_kernel|tvm_call_packed")


def save_kernel(function: Any, siblings: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
    """The kernel, and those of `siblings` that were saved with it."""
    text = tvm.ir.save_json(_as_array([function]))
    callees = _callees(function, siblings) if 'GlobalVar"' in text else {}
    if _LAUNCH.search(text):
        callees |= _launched(function, siblings)
    if callees:
        pairs = [item for name, variable in callees.items() for item in (variable, siblings[name])]
        text = tvm.ir.save_json(_as_array([function, *pairs]))
    return Kernel(Blob.of(text.encode())), {name: siblings[name] for name in callees}


def load_kernel(text: str) -> tuple[Any, dict[Any, Any]]:
    """The function, and its callees by global variable."""
    function, *rest = tvm.ir.load_json(text)
    return function, dict(zip(rest[::2], rest[1::2], strict=True))


def is_same_kernel(first: Any, second: Any) -> bool:
    """Equality alone would do, but old versions compare floats with a tolerance."""
    return structural_equal(first, second) and structural_hash(first) == structural_hash(second)


def structural_hash(node: Any, *, map_free_vars: bool = False) -> int:
    return int(_structural().structural_hash(node, map_free_vars))


def structural_equal(first: Any, second: Any, *, map_free_vars: bool = False) -> bool:
    return bool(_structural().structural_equal(first, second, map_free_vars))


def _structural() -> Any:
    if hasattr(tvm.ir, "structural_hash"):
        return tvm.ir
    import tvm_ffi

    return tvm_ffi


def _as_array(items: list[Any]) -> Any:
    return tvm.runtime.convert(items)


def _launched(function: Any, siblings: Mapping[str, Any]) -> dict[str, Any]:
    """Once host and device are split, a kernel is called by its name."""
    names = {str(node.value) for node in post_order(function.body) if kind_of(node) == "StringImm"}
    launched = (name for name in sorted(names & set(siblings)) if is_device_kernel(siblings[name]))
    return {name: tvm.ir.GlobalVar(name) for name in launched}


def _callees(function: Any, siblings: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    pending = [function]
    while pending:
        for node in post_order(pending.pop().body):
            if kind_of(node) == "Call" and kind_of(node.op) == "GlobalVar":
                name = str(node.op.name_hint)
                if name in siblings and name not in found:
                    found[name] = node.op
                    pending.append(siblings[name])
    return found
