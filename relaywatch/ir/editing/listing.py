"""A module as source for a script: its IR as text, with its constants set apart."""

from __future__ import annotations

import ast
import re
from typing import Any

import numpy as np
import tvm
import tvm.script

from relaywatch.data.cuts import Listing
from relaywatch.data.tensors import Tensor
from relaywatch.ir.compat.arrays import aligned_copy, to_numpy, to_tvm
from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.editing.editor import editor, tensor_data
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.passes.to_source import TO_TENSOR
from relaywatch.ir.printing import kernel_text, module_text
from relaywatch.ir.tir.source import structural_equal

_MOST_COMMENT_LINES = 200
_RELAX_CONSTANT = re.compile(r'metadata\["([\w.]+)"\]\[(\d+)\]')
_RELAY_CONSTANT = re.compile(r"meta\[relay\.Constant\]\[(\d+)\]")
_BINDING_TYPE = re.compile(r"^( +\w+): R\.(?:Tensor|Tuple)\(.*?\)(?= = )", re.MULTILINE)
# Releases differ in how they spell these defaults, and a reproducer should run on the next one.
_DEFAULTS = re.compile(r', out_dtype=(?:None|"void"|"")')
_IMPORT = re.compile(r"^# (from \S+ import (?:\w+ as )?(\w+))$", re.MULTILINE)


def listing(module: Any, *, exact: bool = True) -> Listing | None:
    """None if its text does not parse back. Unless `exact`, it may parse as another module."""
    try:
        if has_tirx() or not ModuleView.of(module).graph:
            return _tvmscript(module, exact)
        return _relay_text(module)
    except Exception:  # the printers and the parsers raise anything
        return None


def json_listing(module: Any) -> Listing:
    """Any module can be written so, though only this release of TVM is sure to read it."""
    text = re.sub(r"\n *", "", tvm.ir.save_json(module))
    lines = [line for line in module_text(module).split("\n") if line and line[0] != "#"]
    comment = "".join(f"# {ascii(line)[1:-1]}\n" for line in lines[:_MOST_COMMENT_LINES])
    return Listing((), f"{comment}Module = tvm.ir.load_json({text!a})")


def _with_markers(module: Any) -> tuple[Any, list[Tensor]]:
    """Each constant that the text would not hold exactly becomes its own number."""
    constants: list[Tensor] = []

    def marker(data: Any) -> Any | None:
        array = to_numpy(data)
        is_short = array.dtype.name in ("float32", "int32") and not array.ndim
        is_short = is_short and bool(array.dtype.type(float(f"{array:.6g}")) == array)
        if (is_short or (has_tirx() and not array.ndim)) and np.isfinite(array).all():
            return None
        constants.append(Tensor.of(array))
        return to_tvm(aligned_copy(np.array([len(constants) - 1], np.int64)))

    view = ModuleView.of(module)
    marked = {name: editor().with_constants(f, marker) for name, f in view.graph.items()}
    functions = {view.variables[n]: f for n, f in {**view.kernels, **marked}.items()}
    extras = {"global_infos": view.global_infos} if has_tirx() else {}
    return tvm.IRModule(functions, **extras), constants


def _number(constant: Any) -> int:
    return int(to_numpy(constant.data if hasattr(constant, "data") else constant.value)[0])


def _tvmscript(module: Any, exact: bool) -> Listing | None:
    marked, constants = _with_markers(module)
    text = _mended(marked.script(show_meta=True))
    head, start, rest = text.partition("\n@I.ir_module")
    body = start + rest
    if constants:
        saved = next(n for n in ast.walk(ast.parse(head)) if isinstance(n, ast.Constant))
        table = tvm.ir.load_json(saved.value)
        body = _RELAX_CONSTANT.sub(lambda m: f"k{_number(table[m[1]][int(m[2])])}", body)
    imports = tuple(line for line, name in _IMPORT.findall(text) if re.search(rf"\b{name}\.", body))
    plain = re.sub(r"(?m)^ *# with T\.s?block.*\n", "", body).strip()
    names = "".join(f"k{i} = relax.const({TO_TENSOR}(c{i}))\n" for i in range(len(constants)))
    imports += ("from tvm import relax",) * bool(constants)
    scope: dict[str, Any] = {"tvm": tvm}
    exec("\n".join(imports), scope)
    scope |= {f"k{i}": scope["relax"].const(tensor_data(c)) for i, c in enumerate(constants)}
    for source in (_DEFAULTS.sub("", _BINDING_TYPE.sub(r"\1", plain)), plain):
        if _parses_as(source, scope, module if exact else None):
            return Listing(imports, f"{names}\n\n{source}".strip(), tuple(constants))
    return None


def _mended(text: str) -> str:
    """Old printers leave out an argument that their parsers want."""
    return re.sub(r"(T\.realize\(\w+\[.*\])\)", r'\1, "")', text)


def _parses_as(source: str, scope: dict[str, Any], module: Any | None) -> bool:
    try:
        parsed = tvm.script.from_source(source, scope)
    except Exception:  # whatever the parser's builders raise
        return False
    return module is None or structural_equal(parsed, module, map_free_vars=True)


def _relay_text(module: Any) -> Listing:
    from tvm import relay

    marked, constants = _with_markers(module)
    text, _, saved = marked.astext(show_meta_data=True).partition("#[metadata]")
    table = tvm.ir.load_json(saved)["relay.Constant"] if constants else []
    text = _RELAY_CONSTANT.sub(lambda m: f"meta[relay.Constant][{_number(table[int(m[1])])}]", text)
    text = kernel_text(text).strip()
    values = {"relay.Constant": [relay.Constant(tensor_data(c)) for c in constants]}
    relay.parse(text, init_meta_table=values)
    literal = (
        f'"""\n{text}\n"""' if text.isascii() and not re.search(r'\\|"""', text) else ascii(text)
    )
    listed = ", ".join(f"relay.const(c{index})" for index in range(len(constants)))
    table_argument = f', init_meta_table={{"relay.Constant": [{listed}]}}' if constants else ""
    source = f"Module = relay.parse({literal}{table_argument})"
    return Listing(("from tvm import relay",), source, tuple(constants))


def with_sizes(module: Any, sizes: dict[int, int]) -> Any:
    """For kernels: each number in the text that is an old size becomes the new one."""
    text = re.sub(
        r"(?<![\w.\"])\d+(?![\w.\"])",
        lambda m: str(sizes.get(int(m[0]), m[0])),
        _mended(module.script()),
    )
    return tvm.script.from_source(text)
