"""Recorded calls as JSON. Their tensors are saved with the weights, by digest."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from relaywatch.data.calls import RecordedCall
from relaywatch.data.tensors import Blob, Returned, Shape, Tensor, Value
from relaywatch.runfolder.folder import CALLS, INPUTS, RunFolder


def call_to_json(call: RecordedCall, folder: RunFolder) -> dict[str, Any]:
    """Return a call as plain data, and save its tensors."""

    def stored(value: Value) -> Any:
        if isinstance(value, tuple):
            return list(map(stored, value))
        if isinstance(value, Tensor):
            folder.write_weight(value.blob)
            return {"tensor": value.blob.digest, "dtype": value.dtype, "shape": value.shape}
        if isinstance(value, Shape):
            return {"shape": value.dims}
        if isinstance(value, Returned):
            return {"call": value.call, "object": value.index}
        return {"float": value.hex()} if isinstance(value, float) else value

    return {**vars(call), "arguments": stored(call.arguments)}


def call_from_json(data: dict[str, Any], read_blob: Callable[[str], Blob]) -> RecordedCall:
    """Read what `call_to_json` gave."""

    def value_of(stored: Any) -> Value:
        if isinstance(stored, list):
            return tuple(map(value_of, stored))
        if not isinstance(stored, dict):
            scalar: Value = stored
            return scalar
        if "tensor" in stored:
            return Tensor(read_blob(stored["tensor"]), tuple(stored["shape"]), stored["dtype"])
        if "shape" in stored:
            return Shape(tuple(stored["shape"]))
        if "float" in stored:
            return float.fromhex(stored["float"])
        return Returned(int(stored["call"]), int(stored["object"]))

    return RecordedCall(
        int(data["key"]),
        str(data["function"]),
        tuple(map(value_of, data["arguments"])),
        int(data["number"]),
        tuple(data["modules"]),
        tuple(data["names"]),
    )


def write_witness_calls(folder: RunFolder, calls: Sequence[RecordedCall], step: int | None) -> None:
    """Save the calls that lead to a step's wrong result. None is the culprit's step."""
    folder.write(_name(step), json.dumps([call_to_json(call, folder) for call in calls]).encode())


def read_witness_calls(folder: RunFolder, step: int | None) -> tuple[RecordedCall, ...]:
    """Return what `write_witness_calls` saved, or nothing."""
    file = folder.path / _name(step)
    stored = json.loads(file.read_bytes()) if file.exists() else []
    return tuple(call_from_json(each, folder.read_weight) for each in stored)


def _name(step: int | None) -> str:
    return CALLS if step is None else f"{INPUTS}/calls-step-{step}.json"
