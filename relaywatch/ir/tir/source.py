"""Saves a kernel as text, with the kernels that it calls, and loads it again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import tvm

from relaywatch.data.snapshot import Kernel
from relaywatch.data.tensors import Blob
from relaywatch.ir.compat.nodes import structural_equal, structural_hash
from relaywatch.ir.compat.serialization import load_json
from relaywatch.ir.tir.nodes import is_device_kernel, kind_of, post_order

_LAUNCHES = ("call_ffi_kernel", "tvm_call_packed")


def save_kernel(function: Any, siblings: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
    """Return the saved kernel, and those of `siblings` that it calls and was saved with."""
    text = tvm.ir.save_json(_as_array([function]))
    callees = _callees(function, siblings) if 'GlobalVar"' in text else {}
    if any(name in text for name in _LAUNCHES):
        callees |= _launched(function, siblings)
    if callees:
        pairs = [item for name, variable in callees.items() for item in (variable, siblings[name])]
        text = tvm.ir.save_json(_as_array([function, *pairs]))
    return Kernel(Blob.of(text.encode())), {name: siblings[name] for name in callees}


def allocated_constants(kernel: Kernel, functions: Iterable[Any]) -> list[Any]:
    """Return the tensors inside the PrimFuncs that were saved as `kernel`. Up to TVM 0.19."""
    if '.AllocateConst"' not in kernel.source.text:
        return []
    nodes = (node for function in functions for node in post_order(function.body))
    found = (node.data for node in nodes if kind_of(node) == "AllocateConst")
    return [data for data in found if data is not None]


def load_kernel(text: str) -> tuple[Any, dict[Any, Any]]:
    """Return the function, and its callees by global variable."""
    function, *rest = load_json(text)
    return function, dict(zip(rest[::2], rest[1::2], strict=True))


def is_same_kernel(first: Any, second: Any) -> bool:
    """Whether two kernels are equal. Hashes are compared too, as old TVMs round floats."""
    return structural_equal(first, second) and structural_hash(first) == structural_hash(second)


def _as_array(items: list[Any]) -> Any:
    return tvm.runtime.convert(items)


def _launched(function: Any, siblings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the device kernels that a host function launches, which it does by name."""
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
