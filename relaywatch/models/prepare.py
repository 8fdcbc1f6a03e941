"""Loads a model, chooses its shapes and inputs, and imports it into TVM."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path

from relaywatch.data.signature import NamedShape
from relaywatch.data.tensors import Array, describe_type
from relaywatch.models.arrays import NamedArray, attention_masks, fit_arrays
from relaywatch.models.formats import open_model
from relaywatch.models.frameworks import quiet
from relaywatch.models.model import (
    CHANNELS_FIRST,
    Imported,
    Input,
    Permissions,
    Shapes,
    SymbolicModel,
)
from relaywatch.models.reference import FrameworkReference
from relaywatch.models.shapes import choose
from relaywatch.options import Options


@dataclass(frozen=True)
class ModelRequest:
    """A model file, and what the user has said about how to load it."""

    path: Path
    permissions: Permissions = field(default_factory=Permissions)
    shapes: Sequence[NamedShape] = ()
    batch: int | None = None
    arrays: Sequence[NamedArray] = ()
    with_reference: bool = False  # whether to compare it with its own framework
    is_verbose: bool = False


@dataclass(frozen=True)
class PreparedModel:
    """A model as a TVM module, with the options under which to watch its compile."""

    imported: Imported
    inputs: Sequence[Input]
    given: frozenset[str]  # the inputs for which the user supplied arrays
    shapes: Shapes  # empty for a `SymbolicModel`
    reference: FrameworkReference | None
    options: Options

    def describe(self) -> list[tuple[str, str]]:
        """Return labelled rows about its inputs, its importer and its reference."""
        rows = [("input", self._describe_input(wanted)) for wanted in self.inputs[:8]]
        if importer := self.imported.importer:
            converter = "TensorFlow's TFLite converter, then " if self.imported.converted else ""
            rows.append(("imported by", converter + importer))
        given = "none" if self.options.reference is None else "the given outputs"
        return [*rows, ("reference", str(self.imported.framework) if self.reference else given)]

    def _describe_input(self, wanted: Input) -> str:
        dims = [self.options.sizes.get(str(dim), dim or "?") for dim in wanted.dims or ()]
        origin = "given" if wanted.name in self.given else "generated"
        layout = ", NCHW in TVM" if wanted.name in self.imported.channels_first else ""
        kind = describe_type(wanted.dtype, self.shapes.get(wanted.name, tuple(dims)))
        return f"{wanted.name}: {kind}, {origin}{layout}"


def prepare_model(request: ModelRequest, options: Options) -> PreparedModel:
    """Load a model and import it into TVM. Raises `UsageError` if that cannot be done."""
    wants_framework = request.with_reference and options.reference is None
    with quiet(not request.is_verbose), redirect_stdout(sys.stderr):
        model = open_model(request.path, request.permissions, options.entry)
        given = fit_arrays(request.arrays, model.inputs)
        supplied = {name: array.shape for name, array in given.items()}
        sizes = choose(model.inputs, request.shapes, supplied, request.batch)
        shapes: Shapes = {}
        if isinstance(model, SymbolicModel):
            defaults = frozenset(sizes.symbols().keys() - sizes.chosen_symbols())
            options = replace(options, sizes=sizes.symbols(), default_sizes=defaults)
            model.require_within_bounds(options.sizes)
        else:
            shapes = sizes.shapes()
        imported = model.to_tvm(shapes, with_reference=wants_framework)
    reference = None
    if wants_framework and imported.reference is not None:
        reference = FrameworkReference(imported, model.inputs, shapes)
    masks = attention_masks(model.inputs, shapes) if imported.framework else {}
    options = replace(
        options,
        inputs=_for_module({**masks, **given}, imported),
        reference=reference.model if reference else options.reference,
        uses_imports=False,
        reference_tolerance=None if options.tolerance else imported.reference_tolerance,
    )
    return PreparedModel(imported, model.inputs, frozenset(given), shapes, reference, options)


def _for_module(arrays: Mapping[str, Array], imported: Imported) -> dict[str, Array]:
    turned = {
        name: arrays[name].transpose(CHANNELS_FIRST).copy()
        for name in imported.channels_first & arrays.keys()
    }
    return {
        parameter: turned.get(name, arrays[name])
        for parameter, name in imported.parameters.items()
        if name in arrays
    }
