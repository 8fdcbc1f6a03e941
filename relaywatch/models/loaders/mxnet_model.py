"""MXNet checkpoints and exported Gluon blocks, with MXNet as the reference."""

from __future__ import annotations

import json
import re
from pathlib import Path

import numpy as np

from relaywatch.data.tensors import describe_type
from relaywatch.errors import UsageError
from relaywatch.frameworks.mxnet_runner import MxnetRunner, prepare_import
from relaywatch.ir import importers
from relaywatch.models.frameworks import failing_as, importing, require
from relaywatch.models.loaders.mxnet_files import checkpoint_files
from relaywatch.models.model import Imported, Input, Shapes

_SAVE_AGAIN = "Save or download it again."
_PARAMETER_NAMES = ("_weight", "_bias", "_gamma", "_beta")
# Their second argument is a label, which only training reads.
_LOSSES = ("SoftmaxOutput", "Softmax", "SVMOutput", "RegressionOutput")
_SHAPE_KEEPING = ("BatchNorm", "Cast", "_copy", "amp_cast", "_scalar")


class MxnetModel:
    """A `Model` from either file of a checkpoint."""

    def __init__(self, path: Path) -> None:
        symbol_file, parameter_file = checkpoint_files(path)
        self._path, self._import = path, importers.mxnet_importer()
        prepare_import()
        mxnet = require("mxnet")
        with failing_as(f"{symbol_file} is not an MXNet symbol, or is truncated", _SAVE_AGAIN):
            self._symbol = mxnet.sym.load_json(symbol_file.read_text("utf-8-sig"))
            self._nodes = json.loads(self._symbol.tojson())["nodes"]
        with failing_as(f"{parameter_file} is truncated or damaged", _SAVE_AGAIN):
            loaded = mxnet.nd.load_frombuffer(parameter_file.read_bytes())
        named = loaded if isinstance(loaded, dict) else {}  # a list, if it has no arrays
        saved = {re.sub("^(arg|aux):", "", name): array for name, array in named.items()}
        variables = self._symbol.list_inputs()
        self._parameters = {name: saved[name] for name in variables if name in saved}
        labels = self._labels()
        free = [name for name in variables if name not in saved and name not in labels]
        states = self._symbol.list_auxiliary_states()
        if lost := [name for name in free if name.endswith(_PARAMETER_NAMES) or name in states]:
            raise UsageError(
                f"{parameter_file} has no value for {lost[0]}, which {symbol_file} needs. Give two "
                "files that one call of `save_checkpoint` or of a Gluon block's `export` wrote."
            )
        dtypes = self._dtypes()
        self.inputs = [Input(name, dtypes.get(name, "float32"), self._dims(name)) for name in free]

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it with TVM's MXNet importer."""
        sizes = ", ".join(
            f"{w.name}: {describe_type(w.dtype, shapes[w.name])}" for w in self.inputs
        )
        with failing_as(
            f"{self._path} does not take {sizes}", "Give its input's size with --shape or --inputs."
        ):
            self._symbol.infer_shape(**shapes, **{n: a.shape for n, a in self._parameters.items()})
        dtypes = {wanted.name: wanted.dtype for wanted in self.inputs}
        with importing("MXNet", str(self._path)):
            module, parameters = self._import(self._symbol, self._parameters, shapes, dtypes)
        reference = MxnetRunner(self._symbol, self._parameters) if with_reference else None
        return Imported(module, parameters, "TVM's MXNet importer", "MXNet", reference)

    def _labels(self) -> set[str]:
        """Return the variables that reach the outputs only as a loss's label."""
        needed = {head[0] for head in json.loads(self._symbol.tojson())["heads"]}
        for index in reversed(range(len(self._nodes))):
            if index in needed:
                node = self._nodes[index]
                sources = node["inputs"][:1] if node["op"].endswith(_LOSSES) else node["inputs"]
                needed.update(source[0] for source in sources)
        return {node["name"] for index, node in enumerate(self._nodes) if index not in needed}

    def _dtypes(self) -> dict[str, str]:
        """Return the types that follow from the parameters', as float16 does in a cast model."""
        names = self._symbol.list_arguments()
        known = {name: self._parameters[name].dtype for name in names if name in self._parameters}
        with failing_as(f"The parameters' types in {self._path} do not fit its symbol"):
            inferred = self._symbol.infer_type_partial(**known)[0] or ()
        return {n: np.dtype(t).name for n, t in zip(names, inferred, strict=False) if t is not None}

    def _dims(self, name: str) -> tuple[int | None, ...] | None:
        """Return what a convolution says of an input's shape, since a checkpoint has no shapes."""
        alike: set[int] = set()  # the nodes that have the input's shape
        for index, node in enumerate(self._nodes):
            op, attrs = node["op"], node.get("attrs", {})
            reads_it = bool(node["inputs"]) and node["inputs"][0][0] in alike
            if (op, node["name"]) == ("null", name) or (reads_it and op.endswith(_SHAPE_KEEPING)):
                alike.add(index)
            elif reads_it and op == "Convolution" and attrs.get("layout", "None")[-1] != "C":
                weight = self._parameters.get(self._nodes[node["inputs"][1][0]]["name"])
                if weight is not None:
                    channels = weight.shape[1] * int(attrs.get("num_group", 1))
                    return (None, channels, *[None] * (weight.ndim - 2))
        return None
