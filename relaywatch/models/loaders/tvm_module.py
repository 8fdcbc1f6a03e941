"""TVM's own modules, as JSON, TVMScript or Relay text. They come with no reference."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relaywatch.data.signature import Formula, Signature
from relaywatch.errors import UsageError
from relaywatch.ir import importers
from relaywatch.ir.dialects import dialect_named
from relaywatch.ir.kernels import ParameterUses, is_packed
from relaywatch.ir.modules import ModuleView
from relaywatch.models.frameworks import failing_as
from relaywatch.models.model import Imported, Input, ModelFormat, Shapes
from relaywatch.models.user_code import run_file
from relaywatch.record.snapshotter import Snapshotter


class TvmModule:
    """A `SymbolicModel` from a file that holds a TVM module or function."""

    def __init__(self, path: Path, kind: ModelFormat, entry: str | None) -> None:
        self._module = read_module(path, kind)
        with failing_as(f"The module in {path} cannot be used"):
            signature = _entry_signature(self._module, entry)
        self._bounds = signature.upper_bounds if signature else {}
        self.inputs = [
            Input(p.name, p.type.dtype or "float32", _plain(p.type.dims))
            for p in (signature.parameters if signature else ())
            if p.type.kind == "tensor" and p.type.dims is not None and p.access != "out"
        ]

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Return the module as it is. Symbolic shapes stay symbolic, as in the user's own build."""
        return Imported(self._module, {wanted.name: wanted.name for wanted in self.inputs})

    def require_within_bounds(self, sizes: Mapping[str, int]) -> None:
        """Refuse a size above the module's declared upper bound.

        Passes plan memory for those bounds, and would be blamed if one were exceeded.
        """
        for name, size in sizes.items():
            if size > self._bounds.get(name, size):
                raise UsageError(
                    f"The module promises that {name} is at most {self._bounds[name]}, not {size}. "
                    "Give a smaller --batch or --shape."
                )


def read_module(path: Path, kind: ModelFormat) -> Any:
    """Return the IRModule in a file. Raises `UsageError`."""
    return _from_script(path) if kind is ModelFormat.SCRIPT else _from_text(path, kind)


def _plain(dims: tuple[int | str | Formula, ...]) -> tuple[int | str | None, ...]:
    return tuple(None if isinstance(dim, Formula) else dim for dim in dims)


def _from_text(path: Path, kind: ModelFormat) -> Any:
    with failing_as(
        f"{path} is not a module that this TVM can read",
        "Save it with tvm.ir.save_json, from the same version of TVM.",
    ):
        text = path.read_text(encoding="utf-8-sig")
        parse = importers.from_json if kind is ModelFormat.JSON else importers.from_relay_text
        loaded = parse(text)
    if (module := importers.as_module(loaded)) is None:
        raise UsageError(f"{path} holds a {type(loaded).__name__}, not a module or a function.")
    return module


def _from_script(path: Path) -> Any:
    names = importers.script_names()
    found = {
        name: module
        for name, value in run_file(path, names).items()
        if name not in names and (module := importers.as_module(value)) is not None
    }
    if len(found) == 1:
        return next(iter(found.values()))
    if chosen := next((name for name in ("Module", "mod", "main") if name in found), None):
        return found[chosen]
    if found:
        raise UsageError(f"{path} defines {', '.join(found)}. Name the one to check `Module`.")
    raise UsageError(
        f"{path} defines no IRModule or function at its top level. If it is a script that "
        "compiles a model, use `relaywatch run`."
    )


def _entry_signature(module: Any, entry: str | None) -> Signature | None:
    """Return the entry function's signature, or None unless there is exactly one candidate.

    In that case the watch explains.
    """
    view = ModuleView.of(module)
    if graph := Snapshotter().snapshot(view).graph:
        signatures = dialect_named(graph.dialect).load(graph).signatures()
    else:
        kernels = view.kernels.items()
        signatures = [ParameterUses(f).signature(name) for name, f in kernels if not is_packed(f)]
    chosen = [s for s in signatures if s.name == (entry or "main")]
    chosen = chosen or [s for s in signatures if s.is_public and entry is None]
    return chosen[0] if len(chosen) == 1 else None
