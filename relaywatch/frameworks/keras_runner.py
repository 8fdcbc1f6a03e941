"""Runs a Keras model on arrays that have the layout of the module that was imported from it."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array, digest_of, raw_bytes
from relaywatch.frameworks.source import CannotCompare

KERAS = "Keras"


def forward(model: Any, tensors: Sequence[Any]) -> list[Any]:
    """Call a model for inference, with a flat list of inputs, and return one of outputs."""
    nest = sys.modules["tensorflow"].nest
    takes_a_dict = isinstance(getattr(model, "input", None), dict)
    is_nested = len(tensors) > 1 or takes_a_dict
    packed = nest.pack_sequence_as(model.input, tensors) if is_nested else tensors[0]
    return list(nest.flatten(model(packed, training=False)))


class KerasRunner:
    """A `Runner` of a Keras 2 model, on the CPU, whose results have Keras's own layout.

    `dtypes` has the type of each input, in order. Those in `channels_first` arrive that way.
    The model is not copied, since making layers draws random numbers. So an edit of it is refused.
    """

    def __init__(
        self, model: Any, dtypes: Mapping[str, str], channels_first: Collection[str]
    ) -> None:
        self._model, self._dtypes, self._channels_first = model, dtypes, channels_first
        self._fingerprint = _fingerprint(model)

    def __call__(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        if _fingerprint(self._model) != self._fingerprint:
            raise CannotCompare("the model was changed after it was imported")
        own = []
        for name, dtype in self._dtypes.items():
            array = inputs[name]
            if "float" not in dtype and not np.array_equal(array.astype(dtype), array):
                raise ValueError(f"the input {name} must hold values of {dtype}")
            own.append(np.moveaxis(array, 1, -1) if name in self._channels_first else array)
        with sys.modules["tensorflow"].device("/CPU:0"):
            return [np.asarray(output) for output in forward(self._model, own)]


def _fingerprint(model: Any) -> tuple[object, ...]:
    layers = [layer for layer in model.submodules if hasattr(layer, "get_config")]
    settings = [repr(layer.get_config()) for layer in layers if not hasattr(layer, "layers")]
    with sys.modules["tensorflow"].device("/CPU:0"):
        weights = [digest_of(raw_bytes(array).data) for array in model.get_weights()]
    # Freezing a layer changes the order of the weights, and not what the model computes.
    settings = [text.replace("'trainable': False", "'trainable': True") for text in settings]
    return sorted(settings), sorted(weights)
