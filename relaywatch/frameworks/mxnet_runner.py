"""Runs an MXNet symbol with its parameters, or a Gluon block, on the CPU."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array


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
        executor = symbol.bind(
            cpu,
            [values[name] for name in names],
            grad_req="null",
            aux_states=[values[name] for name in states],
        )
        return [output.asnumpy() for output in executor.forward(is_train=False)]


def restore_numpy_bool() -> None:
    """Define `numpy.bool`, without which MXNet does not import. NumPy 1.24 to 1.26 lack it."""
    vars(np).setdefault("bool", bool)
