"""Runs an MXNet symbol with its parameters, or a Gluon block, on the CPU."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array

_NO_FUSION = {"MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_SUBGRAPH_VERBOSE": "0"}


class MxnetRunner:
    """Runs a symbol in inference mode. It copies `parameters`, which are NDArrays by name.

    MXNet must have been imported, as it has if there is a symbol.
    """

    def __init__(self, symbol: Any, parameters: Mapping[str, Any]) -> None:
        self._mxnet = importlib.import_module("mxnet")
        self._symbol = symbol
        self.parameters: dict[str, Array] = {
            name: value.asnumpy() for name, value in parameters.items()
        }

    @classmethod
    def of_block(cls, block: Any, input_names: Sequence[str]) -> MxnetRunner:
        """Return the runner of a `HybridBlock`, whose arguments get these names in order.

        The block is traced and not run, so its parameters may be on any device.
        """
        symbols = importlib.import_module("mxnet").sym
        result = block(*map(symbols.Variable, input_names))
        symbol = symbols.Group(list(result)) if isinstance(result, list | tuple) else result
        parameters = {name: each.list_data()[0] for name, each in block.collect_params().items()}
        return cls(symbol, parameters)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the outputs. An input replaces the parameter of the same name.

        A variable that has no value gets zeros. That is for labels, which inference never reads.
        """
        symbol, given = self._symbol, {**self.parameters, **inputs}
        names, states = symbol.list_arguments(), symbol.list_auxiliary_states()
        arrays = {name: given[name] for name in (*names, *states) if name in given}
        if missing := [name for name in names if name not in arrays]:
            known = [name for name in names if name in arrays]
            shapes = symbol.infer_shape(**{name: arrays[name].shape for name in known})[0]
            dtypes = symbol.infer_type(**{name: arrays[name].dtype for name in known})[0]
            if shapes is None or dtypes is None:
                raise ValueError(f"{missing[0]} has no value")
            for name in missing:
                arrays[name] = np.zeros(shapes[names.index(name)], dtypes[names.index(name)])
        cpu = self._mxnet.cpu()
        values = {name: self._mxnet.nd.array(a, cpu, a.dtype) for name, a in arrays.items()}
        with _without_fusion():
            executor = symbol.bind(
                cpu,
                [values[name] for name in names],
                grad_req="null",
                aux_states=[values[name] for name in states],
            )
        return [output.asnumpy() for output in executor.forward(is_train=False)]


@contextmanager
def _without_fusion() -> Iterator[None]:
    """Keep MKL-DNN from rewriting the graph, since the reference is the model's own operators."""
    before = {name: os.environ[name] for name in _NO_FUSION if name in os.environ}
    os.environ.update(_NO_FUSION)
    try:
        yield
    finally:
        for name in _NO_FUSION:
            del os.environ[name]
        os.environ.update(before)


def restore_numpy_bool() -> None:
    """Define `numpy.bool`, without which MXNet does not import. NumPy 1.24 to 1.26 lack it."""
    vars(np).setdefault("bool", bool)


def prepare_import() -> None:
    """Make `import mxnet` work in a process that has TVM and a later NumPy than MXNet knows.

    TVM exports its own version of dmlc-core, and MXNet segfaults if it calls that one. So MXNet's
    library is loaded first, and told to prefer its own symbols.
    """
    restore_numpy_bool()
    spec = importlib.util.find_spec("mxnet")
    if spec is not None and spec.origin is not None:
        with suppress(OSError):  # the import says what is wrong, or finds the library elsewhere
            ctypes.CDLL(str(Path(spec.origin).with_name("libmxnet.so")), os.RTLD_DEEPBIND)
