"""The parts of `repro.py` that print, build and call a Relax module."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any

import tvm
from tvm import relax

from relaywatch.data.cuts import Listing
from relaywatch.data.recipe import Maker
from relaywatch.ir.compat.arrays import TO_TENSOR, tensor_data
from relaywatch.ir.editing.numbering import number_constants, number_in
from relaywatch.ir.editing.tvmscript import Printed, parses_as
from relaywatch.ir.passes.to_source import as_source
from relaywatch.ir.protocol import ModelKind, Runner
from relaywatch.ir.relax.editor import RelaxEditor
from relaywatch.ir.relax.nodes import constant_data

_IMPORTS = ("from tvm import relax",)
_CONSTANT = re.compile(r'metadata\["([\w.]+)"\]\[(\d+)\]')
_BINDING_TYPE = re.compile(r"^( +\w+): R\.(?:Tensor|Tuple)\(.*?\)(?= = )", re.MULTILINE)
# Releases differ in how they print these defaults, and a reproducer should run on the next one.
_DEFAULTS = re.compile(r', out_dtype=(?:None|"void"|"")')
_MACHINE = 'vm = relax.VirtualMachine(built, DEVICE, memory_cfg="naive")\n'
_GRAPH_LOWERING = (
    "ToNonDataflow RemovePurityChecking CallTIRRewrite LowerAllocTensor\n"
    "        LowerRuntimeBuiltin ComputePrimValue VMShapeLower AttachGlobalSymbol"
)
_DECLARED_TYPES = """\
for variable, function in mod.functions_items():  # calls are typed by the variable
    if isinstance(function, relax.Function):
        declared, actual = variable.ty.ret, function.ret_ty
        assert declared.is_base_of(actual), f"{variable.name_hint} gives {actual}, not {declared}"
"""


class RelaxReproSource:
    """The `ReproSource` of Relax."""

    @property
    def importers(self) -> Mapping[ModelKind, Runner]:
        """Calls of the ONNX importer, and of PyTorch's two."""
        exported = "torch.export.export(model, tuple(map(torch.tensor, INPUTS)))"
        traced = "torch.fx.symbolic_trace(model), [(a.shape, a.dtype.name) for a in INPUTS]"
        return {
            "onnx": _import("onnx", "from_onnx", "model"),
            "exported program": _import("torch", "from_exported_program", exported),
            "fx": _import("torch", "from_fx", traced),
        }

    def listing(self, module: Any, *, exact: bool) -> Listing | None:
        """Return TVMScript, without types and default attributes if it parses without them."""
        editor = RelaxEditor()
        functions, constants = number_constants(module, editor, lambda scalar: True)
        printed = Printed.of(editor.module_like(module, functions))
        body = _with_constant_names(printed) if constants else printed.body
        names = "".join(f"k{i} = relax.const({TO_TENSOR}(c{i}))\n" for i in range(len(constants)))
        imports = printed.imports + (_IMPORTS if constants else ())
        scope = printed.scope()
        scope |= {f"k{i}": relax.const(tensor_data(c)) for i, c in enumerate(constants)}
        for source in (_DEFAULTS.sub("", _BINDING_TYPE.sub(r"\1", body)), body):
            if parses_as(source, scope, module if exact else None):
                whole = f"{printed.symbols}{names}\n\n{source}".strip()
                return Listing(imports, whole, tuple(constants))
        return None

    def whole_build(self, target: str) -> Maker:
        """Return a call of `tvm.compile`."""
        return Maker(f"lambda mod: tvm.compile(mod, {target})")

    def built_runner(self, entry: str) -> Runner:
        """Return a call of `entry` on the Relax VM."""
        call = f"results = relax.VirtualMachine(built, DEVICE)[{as_source(entry)}](*args)"
        return Runner(call, _IMPORTS)

    def runners(self, entry: str, target: str) -> list[Runner]:
        """Return the stock build and a minimal one, each called once or twice, and no lowering."""
        function = f"vm[{as_source(entry)}]"
        stock, least, as_it_is = _builds(target, f"results = {function}(*args)")
        again = f"\nresults = {function}(*tensors(INPUTS))  # the first call leaves state behind"
        bodies = [stock, least, stock + again, least + again, as_it_is]
        return [Runner(body, _IMPORTS) for body in bodies]

    def sequence_runners(self, target: str | None) -> list[Runner]:
        """Return the same builds as `runners`, or none but `built`."""
        call = "results = make_calls(vm)"
        bodies = [_MACHINE + call] if target is None else _builds(target, call)
        return [Runner(body, _IMPORTS) for body in bodies]

    def well_formed_checks(self) -> list[Runner]:
        """Return a call of TVM's own checker, and a test of the types that it takes on trust."""
        bodies = ["relax.analysis.well_formed(mod)", _DECLARED_TYPES.strip()]
        return [Runner(body, _IMPORTS) for body in bodies]


def _builds(target: str, call: str) -> list[str]:
    """The stock build, a minimal one, and one with no lowering. Each is followed by `call`."""
    as_it_is = f"built = relax.build(mod, {target}, relax_pipeline=None)\n{_MACHINE}{call}"
    lowering = (
        "# No more lowering than the VM needs, so that no other pass can hide or cause the fault.\n"
        'mod = relax.transform.LegalizeOps(skip_ops=["relax.reshape"])(mod)\n'
        f'for name in """{_GRAPH_LOWERING}""".split():\n'
        "    mod = getattr(relax.transform, name)()(mod)\n"
    )
    return [f"built = tvm.compile(mod, {target})\n{_MACHINE}{call}", lowering + as_it_is, as_it_is]


def _import(frontend: str, function: str, arguments: str) -> Runner:
    statement = f"from tvm.relax.frontend.{frontend} import {function}"
    return Runner(f"mod = {function}({arguments})", (statement,))


def _with_constant_names(printed: Printed) -> str:
    """Return the body with `k0`, `k1`, ... for the entries of the printer's table of constants."""
    saved = next(n for n in ast.walk(ast.parse(printed.head)) if isinstance(n, ast.Constant))
    table = tvm.ir.load_json(saved.value)

    def name(entry: re.Match[str]) -> str:
        return f"k{number_in(constant_data(table[entry[1]][int(entry[2])]))}"

    return _CONSTANT.sub(name, printed.body)
