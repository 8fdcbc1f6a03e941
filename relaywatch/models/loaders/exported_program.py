"""What `torch.export.save` writes, with PyTorch as the reference."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.frameworks.pytorch_graph import LEAST_CHECKED_BOUND, TorchGraph
from relaywatch.frameworks.pytorch_values import PYTORCH
from relaywatch.ir import importers
from relaywatch.models.frameworks import failing_as, importing, require
from relaywatch.models.model import Imported, Input, Permissions, Shapes


class ExportedProgram:
    """A `Model` from a program whose inputs have fixed shapes."""

    def __init__(self, program: Any, path: Path) -> None:
        self._program, self._path = program, path
        self.inputs = [
            Input(name, str(value.dtype).removeprefix("torch."), tuple(map(_dim, value.shape)))
            for name, value in _example_tensors(program).items()
        ]

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it with TVM's PyTorch importer. Dynamic dimensions stay symbolic."""
        reference = TorchGraph.of_exported(self._program) if with_reference else None
        with importing(PYTORCH, str(self._path)):
            names = [wanted.name for wanted in self.inputs]
            module, parameters = importers.exported_program_importer()(self._program, names)
        return Imported(module, parameters, "TVM's PyTorch importer", PYTORCH, reference)


class DynamicExportedProgram(ExportedProgram):
    """A `SymbolicModel` from a program that was exported with `dynamic_shapes`."""

    def require_within_bounds(self, sizes: Mapping[str, int]) -> None:
        """Refuse sizes that the program was not exported for, and ask for those it must have."""
        for name, size in self.complete_sizes(sizes).items():
            if name not in sizes:
                raise UsageError(
                    f"{self._path} takes only some values of {name}, such as {size}. "
                    "Give --shape, with a size that it was exported for."
                )

    def complete_sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Return `sizes` with those that follow from them, and those that a watch cannot choose.

        Raises `UsageError` for a size that the program was not exported for.
        """
        known = dict(sizes)
        tensors = _example_tensors(self._program).values()
        formulas = {dim.node.expr for t in tensors for dim in t.shape if isinstance(_dim(dim), str)}
        for formula in sorted(formulas, key=str):
            if str(formula) in sizes and not formula.is_Symbol:
                self._solve(formula, sizes[str(formula)], known)
        for formula, bounds in self._program.range_constraints.items():
            least, most, name = float(bounds.lower), float(bounds.upper), str(formula)
            least = least if least >= LEAST_CHECKED_BOUND else 1
            is_of_an_input = any(formula in each.free_symbols for each in formulas)
            if name not in known and is_of_an_input and least > LEAST_CHECKED_BOUND:
                known[name] = int(min(least + 1, most))  # a watch would start lower
            if not least <= known.get(name, least) <= most:
                raise UsageError(
                    f"{self._path} was exported for {name} from {least:g} to {most:g}, not "
                    f"{known[name]}. Give another --batch or --shape."
                )
        return known

    def _solve(self, formula: Any, size: int, known: dict[str, int]) -> None:
        """Set the symbol in a derived dimension, which PyTorch keeps in the form `a * s + b`."""
        (symbol,) = formula.free_symbols
        offset = int(formula.subs(symbol, 0))
        value, rest = divmod(size - offset, int(formula.subs(symbol, 1)) - offset)
        if rest or known.setdefault(str(symbol), value) != value:
            raise UsageError(
                f"{self._path} was exported with a dimension of {formula}, which cannot be {size} "
                "here. Give another --batch or --shape."
            )


def open_exported_program(path: Path, permissions: Permissions) -> ExportedProgram:
    """Load the file, if the user allows it to run code."""
    importers.exported_program_importer()
    # PyTorch's loader unpickles, evaluates sizes with `sympify`, and opens bundled libraries.
    if not permissions.embedded_code:
        raise UsageError(
            f"Loading {path} can run any code that its author put in it, since PyTorch unpickles "
            "parts of it. If you trust the file, give --allow-code."
        )
    torch = require("torch")
    remedy = "Save it again, with torch.export.save of this version of PyTorch."
    with (
        failing_as(f"PyTorch {torch.__version__} cannot load {path}", remedy),
        path.open("rb") as f,
    ):
        program = torch.export.load(f)
    tensors = _example_tensors(program).values()
    is_dynamic = any(isinstance(_dim(dim), str) for tensor in tensors for dim in tensor.shape)
    return (DynamicExportedProgram if is_dynamic else ExportedProgram)(program, path)


def _example_tensors(program: Any) -> dict[str, Any]:
    """Return a tensor without data for each input, by name."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    specs = program.graph_signature.input_specs
    names = [spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"]
    if others := [name for name in names if not hasattr(values.get(name), "shape")]:
        raise UsageError(
            f"The input {others[0]} is not a tensor, as TVM's importer needs. "
            "Export a module that takes only tensors."
        )
    return {name: values[name] for name in names}


def _dim(size: Any) -> int | str:
    text = str(size)
    return int(text) if text.isdigit() else text
