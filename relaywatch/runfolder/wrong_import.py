"""`inputs/operator.json` and `inputs/operator.npz`: the operator that an importer got wrong."""

from __future__ import annotations

import json

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.operator_calls import NamedTensor, OperatorCall, WrongImport
from relaywatch.data.tensors import Tensor
from relaywatch.results import FORMAT
from relaywatch.runfolder.arrays import read_arrays, write_arrays
from relaywatch.runfolder.folder import OPERATOR, RunFolder

_ARRAYS = "operator"


def write_wrong_import(folder: RunFolder, wrong: WrongImport) -> None:
    """Save the call and its inputs, if it can be written again. Its results are not needed."""
    call = wrong.call
    if call.form is None or folder.error is not None:
        return
    write_arrays(folder, _ARRAYS, {str(at): t.tensor.array for at, t in enumerate(call.inputs)})
    content = {
        "format": FORMAT,
        "framework": wrong.framework,
        "op": call.op,
        "node": call.node,
        "form": call.form,
        "inputs": [[t.name, t.tensor.dtype, t.is_constant] for t in call.inputs],
        "error": wrong.error,
        "operators": wrong.operators,
    }
    folder.write(OPERATOR, json.dumps(content).encode())


def read_wrong_import(folder: RunFolder) -> WrongImport | None:
    """Return what `write_wrong_import` saved, or None if it saved nothing."""
    if not (file := folder.path / OPERATOR).exists():
        return None
    saved, arrays = json.loads(file.read_bytes()), read_arrays(folder, _ARRAYS) or {}
    inputs = tuple(
        NamedTensor(str(name), Tensor.of(arrays[str(at)].astype(numpy_dtype(dtype))), is_constant)
        for at, (name, dtype, is_constant) in enumerate(saved["inputs"])
    )
    call = OperatorCall(str(saved["op"]), str(saved["node"]), inputs, (), dict(saved["form"]))
    return WrongImport(
        str(saved["framework"]), call, float(saved["error"]), int(saved["operators"])
    )
