"""Moves values between PyTorch and NumPy, and runs PyTorch code without changing its state."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from relaywatch.data.dtypes import numpy_dtype
from relaywatch.data.tensors import Array
from relaywatch.frameworks.source import CannotCompare

PYTORCH = "PyTorch"


def loaded_torch() -> Any:
    """Return `torch`, which whoever made the model has imported. RelayWatch never imports it."""
    return sys.modules["torch"]


def to_array(tensor: Any) -> Array:
    """Return a tensor as an array, which may share its memory."""
    torch = loaded_torch()
    tensor = tensor.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")):  # which PyTorch will not hand to NumPy
        return np.asarray(tensor.to(torch.float32).numpy()).astype(numpy_dtype(name))
    return np.asarray(tensor.resolve_conj().resolve_neg().numpy())


def to_tensor(array: Array) -> Any:
    """Return a copy of an array as a tensor, which the model is free to overwrite."""
    torch = loaded_torch()
    if array.dtype.isbuiltin != 1:
        return torch.from_numpy(array.astype(np.float32)).to(getattr(torch, array.dtype.name))
    return torch.from_numpy(np.array(array, order="C"))


def leaves(value: Any) -> list[Any]:
    """Return the members of nested lists, tuples and dictionaries, but for None."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not isinstance(value, loaded_torch().Size):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def flat_results(value: Any) -> list[Array]:
    """Return a copy of each tensor and number that a model returned."""
    is_tensor = loaded_torch().is_tensor
    return [np.array(to_array(leaf) if is_tensor(leaf) else leaf) for leaf in leaves(value)]


@contextmanager
def undisturbed() -> Iterator[None]:
    """Run a model with no gradients, autocast or warnings, and then restore the random state.

    Raises `CannotCompare` if the model drew a random number.
    """
    torch = loaded_torch()
    with (
        warnings.catch_warnings(),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
    ):
        warnings.simplefilter("ignore")
        state = torch.get_rng_state()
        yield
        if not torch.equal(state, torch.get_rng_state()):
            raise CannotCompare("it draws random numbers, as dropout does until `eval` is called")
