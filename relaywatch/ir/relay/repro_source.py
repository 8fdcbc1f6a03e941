"""The parts of `repro.py` that print, build and call a Relay module."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tvm
from tvm import relay

from relaywatch.data.cuts import Listing
from relaywatch.data.recipe import Maker
from relaywatch.data.tensors import Array
from relaywatch.ir.compat.arrays import tensor_data
from relaywatch.ir.compat.relay import parse, parser_source
from relaywatch.ir.editing.numbering import number_constants, number_in
from relaywatch.ir.printing import kernel_text
from relaywatch.ir.protocol import ModelKind, Runner
from relaywatch.ir.relay.editor import RelayEditor

_IMPORTS = ("from tvm import relay",)
_CONSTANT = re.compile(r"meta\[relay\.Constant\]\[(\d+)\]")


class RelayReproSource:
    """The `ReproSource` of Relay."""

    @property
    def importers(self) -> Mapping[ModelKind, Runner]:
        """A call of the ONNX importer."""
        body = "mod, _ = relay.frontend.from_onnx(model, freeze_params=True)"
        return {"onnx": Runner(body, _IMPORTS)}

    def listing(self, module: Any, *, exact: bool) -> Listing:
        """Return Relay's text format. It is checked to parse, but is never compared."""
        functions, constants = number_constants(module, RelayEditor(), _prints_exactly)
        printed = tvm.IRModule(functions).astext(show_meta_data=True)
        text, _, saved = printed.partition("#[metadata]")
        table = tvm.ir.load_json(saved)["relay.Constant"] if constants else []
        text = _CONSTANT.sub(
            lambda m: f"meta[relay.Constant][{number_in(table[int(m[1])].data)}]", text
        )
        text = kernel_text(text).strip()
        parse(text, {"relay.Constant": [relay.Constant(tensor_data(c)) for c in constants]})
        is_plain = text.isascii() and not re.search(r'\\|"""', text)
        arguments = f'"""\n{text}\n"""' if is_plain else ascii(text)
        if constants:
            listed = ", ".join(f"relay.const(c{index})" for index in range(len(constants)))
            arguments += f', init_meta_table={{"relay.Constant": [{listed}]}}'
        return Listing(_IMPORTS, f"Module = {parser_source()}({arguments})", tuple(constants))

    def whole_build(self, target: str) -> Maker:
        """Return a call of `relay.build`."""
        return Maker(f"lambda mod: relay.build(mod, {target})", _IMPORTS)

    def built_runner(self, entry: str) -> Runner:
        """Return a run of the graph executor, whose only entry is `main`."""
        body = (
            'model = GraphModule(built["default"](DEVICE))\n'
            'model.run(**{p.name_hint: a for p, a in zip(mod["main"].params, args)})\n'
            "results = [model.get_output(index) for index in range(model.get_num_outputs())]"
        )
        return Runner(body, ("from tvm.contrib.graph_executor import GraphModule",))

    def runners(self, entry: str, target: str) -> list[Runner]:
        """Return the graph executor and then the VM, each at the lowest level that it allows.

        The last gives the inputs by their original names, which shows a pass that swaps names.
        """
        contexts = (
            'opt_level=0, disabled_pass=["SimplifyExpr", "FlattenAtrousConv"]',
            "opt_level=0",
        )
        by_name = '**{p.name_hint: a for p, a in zip(Module["main"].params, args)}'
        executors = [("graph", context, "*args") for context in contexts]
        executors += [("vm", "opt_level=1", "*args"), ("graph", contexts[0], by_name)]
        return [
            Runner(
                f"with tvm.transform.PassContext({context}):\n"
                f'    executor = relay.create_executor("{kind}", mod, DEVICE, {target})\n'
                f"    results = executor.evaluate()({arguments})",
                _IMPORTS,
            )
            for kind, context, arguments in executors
        ]

    def sequence_runners(self, target: str | None) -> list[Runner]:
        """Return none, since no Relay function takes an object."""
        return []

    def well_formed_checks(self) -> list[Runner]:
        """Return source that infers types and looks for undefined variables."""
        body = 'assert not relay.analysis.free_vars(relay.transform.InferType()(mod)["main"])'
        return [Runner(body, _IMPORTS)]


def _prints_exactly(scalar: Array) -> bool:
    """Relay prints six significant digits."""
    is_plain = scalar.dtype.name in ("float32", "int32")
    return is_plain and bool(scalar.dtype.type(float(f"{scalar:.6g}")) == scalar)
