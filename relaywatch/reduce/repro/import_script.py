"""Writes a `repro.py` that imports one operator, and compares TVM with the operator's framework."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from relaywatch.data.literals import float_literal, quoted
from relaywatch.data.operator_calls import OperatorCall, WrongImport
from relaywatch.data.tensors import Tensor
from relaywatch.frameworks.pytorch_values import PYTORCH
from relaywatch.ir.compat.arrays import TO_TENSOR
from relaywatch.ir.editing.kernel_runners import plain_target
from relaywatch.ir.protocol import ModelKind, ReproSource
from relaywatch.reduce.repro.script import ARRAYS, ScriptText, assembled, assignment

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_WORST_TO_TYPICAL = 16
_MAIN = """\
def main():
    model, expected = in_its_framework()
{import_and_run}
    for want, actual in zip(expected, arrays(results), strict=True):
        slack = {tolerance:.0e} * np.abs(want[np.isfinite(want)], dtype="f8").max(initial=0)
        if want.shape != actual.shape or not np.allclose(actual, want, 0, slack, equal_nan=True):
            print("FAIL: wrong result", "{framework}:", want, "TVM:", actual, sep="\\n")
            return 1
    print("OK: the results are right")
    return 0

if __name__ == "__main__":
    sys.exit(main())"""
_TORCH = """\
class Model(torch.nn.Module):
{constructor}    def forward({parameters}):
        return {call}

def in_its_framework():
    model = Model().eval()
    with torch.no_grad():
        return model, arrays(model(*map(torch.tensor, INPUTS)))"""
_ONNX = """\
def in_its_framework():
    node = helper.make_node({node})
    feeds = dict(zip({inputs}, INPUTS))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    weights = [{weights}]
    graph = helper.make_graph([node], "repro", inputs, outputs, weights)
    opsets = [{opsets}]
    model = helper.make_model(graph, opset_imports=opsets, ir_version={ir_version})
    return model, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)"""


def write_import_script(
    wrong: WrongImport, source: ReproSource, made_up: Collection[int]
) -> ScriptText:
    """Return the script, with random values for the call's inputs at the positions `made_up`.

    Raises `LookupError`, `TypeError` or `ValueError` if the call cannot be written.
    """
    call, written = wrong.call, ScriptText()
    kind: ModelKind = "onnx"
    if wrong.framework == PYTORCH:
        kind = "exported program" if call.op.startswith("aten.") else "fx"
    constants = [at for at, each in enumerate(call.inputs) if each.is_constant]
    inputs = [at for at in range(len(call.inputs)) if at not in constants]
    values = [
        _random_like(each.tensor) if at in made_up else written.literal(each.tensor)
        for at, each in enumerate(call.inputs)
    ]
    data = ["random = np.random.default_rng(0)"] * bool(made_up)
    data += [assignment(f"c{at}", values[at]) for at in constants]
    data.append(assignment("INPUTS", [values[at] for at in inputs]))
    model, imports = (_onnx if kind == "onnx" else _torch)(call, inputs, constants)
    importer, runner = source.importers[kind], source.runners("main", plain_target())[0]
    steps = [importer.body, f"args = [{TO_TENSOR}(a) for a in INPUTS]", runner.body]
    main = _MAIN.format(
        import_and_run=textwrap.indent("\n".join(steps), "    ").replace("DEVICE", "tvm.cpu()"),
        tolerance=wrong.error * _WORST_TO_TYPICAL,
        framework="ONNX Runtime" if kind == "onnx" else PYTORCH,
    )
    title = f"TVM imports {_name(call.op)} wrongly. Exits 1 until that is fixed."
    imports += [*importer.imports, *runner.imports]
    return assembled(written, title, imports, ["\n".join(data), model, ARRAYS, main])


def _random_like(tensor: Tensor) -> str:
    """Their range keeps them valid for the operator. A repeating pattern would have ties."""
    bounds = f"{float(tensor.array.min()):.2g}, {float(tensor.array.max()):.2g}"
    return f"random.uniform({bounds}, {tensor.shape}).astype({quoted(tensor.dtype)})"


def _torch(
    call: OperatorCall, inputs: Sequence[int], constants: Sequence[int]
) -> tuple[str, list[str]]:
    form = _form(call)
    names = {at: f"x{at}" for at in inputs} | {at: f"self.c{at}" for at in constants}
    arguments = _arguments(form["arguments"], form["keywords"], names)
    owned = {value["tensor"] for value in form.get("state", {}).values()}
    made = [
        f'self.register_buffer("c{at}", torch.tensor(c{at}))' for at in constants if at not in owned
    ]
    function = f"torch.ops.{call.op}" if call.op.startswith("aten.") else call.op
    if form["kind"] == "call_module":
        tensors = {at: f"torch.tensor(c{at})" for at in constants}
        state = ", ".join(f"{quoted(k)}: {_source(v, tensors)}" for k, v in form["state"].items())
        settings = ", ".join(_arguments([], form["settings"], tensors))
        made.append(f"self.layer = {_name(function)}({settings})")
        made += [f"self.layer.load_state_dict({{{state}}})"] * bool(state)
        function = "self.layer"
    elif form["kind"] == "call_method":
        function = f"{arguments.pop(0)}.{call.op.rpartition('.')[2]}"
    lines = [
        "def __init__(self):",
        *(f"    {line}" for line in ["super().__init__()", *made]),
        "\n",
    ]
    text = _TORCH.format(
        constructor=textwrap.indent("\n".join(lines), "    ") if made else "",
        parameters=", ".join(["self", *(names[at] for at in inputs)]),
        call=f"{_name(function)}({', '.join(arguments)})",
    )
    return text, ["import operator"] * function.startswith("operator.") + ["import torch"]


def _onnx(
    call: OperatorCall, inputs: Sequence[int], constants: Sequence[int]
) -> tuple[str, list[str]]:
    form = _form(call)
    names = {at: f'"x{at}"' for at in inputs} | {at: f'"c{at}"' for at in constants}
    read = ", ".join(_source(each or "", names) for each in form["arguments"])
    results = [f"y{at}" if is_used else "" for at, is_used in enumerate(form["outputs"])]
    node = [
        quoted(call.op),
        f"[{read}]",
        _source(results, {}),
        *_arguments([], form["keywords"], {}),
    ]
    domains = ("", form["keywords"].get("domain"))
    text = _ONNX.format(
        node=", ".join(node),
        inputs=f"[{', '.join(names[at] for at in inputs)}]",
        weights=", ".join(f"onnx.numpy_helper.from_array(c{at}, {names[at]})" for at in constants),
        opsets=", ".join(
            f"helper.make_opsetid({quoted(domain)}, {int(version)})"
            for domain, version in form["opsets"].items()
            if domain in domains
        ),
        ir_version=int(form["ir_version"]),
    )
    return text, ["import onnx", "import onnxruntime", "from onnx import helper"]


def _form(call: OperatorCall) -> Mapping[str, Any]:
    if call.form is None:
        raise ValueError(f"{call.op} has arguments that cannot be written")
    return call.form


def _name(text: str) -> str:
    """Names come from the user's model, and must not be able to become other code."""
    if not _NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a name")
    return text


def _arguments(
    values: Sequence[Any], keywords: Mapping[str, Any], tensors: Mapping[int, str]
) -> list[str]:
    named = [f"{_name(key)}={_source(value, tensors)}" for key, value in keywords.items()]
    return [*(_source(value, tensors) for value in values), *named]


def _source(value: Any, tensors: Mapping[int, str]) -> str:
    """Return an expression for a value in an `OperatorCall`'s form."""
    if isinstance(value, list):
        return f"[{', '.join(_source(item, tensors) for item in value)}]"
    if isinstance(value, str):
        return quoted(value)
    if not isinstance(value, dict):
        return float_literal(value) if isinstance(value, float) else repr(value)
    ((tag, content),) = value.items()
    if tag == "tensor":
        return tensors[content]
    if tag == "torch":
        return f"torch.{_name(content)}"
    items = ", ".join(_source(item, tensors) for item in content)
    return f"slice({items})" if tag == "slice" else f"({items}{',' * (len(content) == 1)})"
