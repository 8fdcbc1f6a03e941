"""Saves and links the runtime modules that `RunCodegen` attaches to a Relax module."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm import relax
from tvm.relax import vm_build

from relaywatch.data.tensors import Tensor
from relaywatch.errors import Unsupported, brief
from relaywatch.ir.compat.arrays import tensor_data
from relaywatch.ir.modules import saved_digest
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.weights import WeightStripper, WeightTable

MODULES, CONSTANTS = "external_mods", "const_name_to_constant"
_MOST_LINKED = 8
_LINKED: dict[tuple[str, tuple[tuple[str, Tensor], ...]], Any] = {}


def saved_externals(attrs: Any, stripper: WeightStripper) -> dict[str, Any]:
    """Return a module's external code and its constants, in a form that TVM's JSON can hold."""
    if not attrs or MODULES not in attrs:
        return {}
    constants = dict(attrs[CONSTANTS]) if CONSTANTS in attrs else {}
    markers = {name: stripper.marker_for(data) for name, data in constants.items()}
    return {
        MODULES: [saved for module in attrs[MODULES] if (saved := _saved(module)) is not None],
        CONSTANTS: {n: constants[n] if m is None else m for n, m in sorted(markers.items())},
    }


def _saved(module: Any) -> Any | None:
    """An LLVM module is kept as its text. One that cannot be kept makes its callers skip."""
    if module.kind == "llvm":
        return module.inspect_source("ll")
    return module if module.is_binary_serializable() else None


class ExternalCode:
    """What `saved_externals` gave. It is compiled when a function of it is first looked up."""

    def __init__(self, saved: Mapping[str, Any], weights: WeightTable) -> None:
        self._modules = list(saved.get(MODULES, ()))
        constants = saved.get(CONSTANTS, {}).items()
        self._constants = {str(name): weights.value_of(data) for name, data in constants}

    def attributes(self) -> dict[str, Any]:
        """Return the attributes that attach the code to an IRModule."""
        if not self._modules:
            return {}
        return {
            MODULES: [_from_llvm(m) if isinstance(m, str) else m for m in self._modules],
            CONSTANTS: {name: tensor_data(value) for name, value in self._constants.items()},
        }

    def function(self, name: str) -> Callable[..., Any] | None:
        """Return a function, or None if the code has none of that name. Raises `Unsupported`."""
        if not self._modules:
            return None
        key = saved_digest(tvm.runtime.convert(self._modules)), tuple(self._constants.items())
        if key not in _LINKED:  # every later snapshot has the same code
            if len(_LINKED) >= _MOST_LINKED:
                del _LINKED[next(iter(_LINKED))]
            _LINKED[key] = self._link()
        try:
            found: Callable[..., Any] = _LINKED[key].get_function(name, query_imports=True)
        except AttributeError:
            return None
        return found

    def _link(self) -> Any:
        attributes = self.attributes()
        try:
            return vm_build._vmlink(
                relax.ExecBuilder(),
                host_target(0),
                ext_libs=attributes[MODULES],
                params=attributes[CONSTANTS],
            ).jit()
        except Exception as error:  # of the C++ compiler, or of a back end's loader
            raise Unsupported(f"its external code cannot be linked here: {brief(error)}") from error


def _from_llvm(text: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "external.ll").write_text(text)
        return tvm.runtime.load_module(str(path))
