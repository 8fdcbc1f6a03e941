"""Turns `inputs` and `reference`, in the forms that users have them, into NumPy arrays."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relaywatch.errors import UsageError
from relaywatch.frameworks.pytorch_module import as_reference
from relaywatch.frameworks.source import SourceModel


def parse_inputs(inputs: Any) -> Mapping[str, Any] | tuple[Any, ...]:
    """Return copies, so that running the model inside the block cannot change what is checked."""
    if inputs is None:
        return ()
    if isinstance(inputs, Mapping):
        names = {key: str(getattr(key, "name_hint", getattr(key, "name", key))) for key in inputs}
        return {names[key]: plain_value(inputs[key], f"inputs[{names[key]!r}]") for key in inputs}
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    return tuple(plain_value(item, f"inputs[{index}]") for index, item in enumerate(items))


def parse_reference(reference: Any) -> Callable[..., Any] | tuple[Any, ...] | SourceModel | None:
    """Return a PyTorch model wrapped, a callable as it is, and expected outputs as flat arrays."""
    if (model := as_reference(reference)) is not None:
        return model
    if reference is None or callable(reference):
        return reference  # type: ignore[no-any-return]
    return flat_arrays(reference, "reference")


def flat_arrays(value: Any, where: str) -> tuple[Any, ...]:
    """Return the arrays in one array, or in nested sequences or dictionaries of them."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not (isinstance(value, list) and _is_literal(value)):
        return tuple(leaf for item in value for leaf in flat_arrays(item, where))
    if value is None:
        raise UsageError(f"{where} is None. Give the expected outputs as arrays.")
    return (np.asanyarray(plain_value(value, where)),)


def plain_value(value: Any, where: str) -> Any:
    """Return a value as an array, a number, None, or a tuple of those. `where` is for errors."""
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, tuple | list) and not (isinstance(value, list) and _is_literal(value)):
        return tuple(plain_value(item, where) for item in value)
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach().cpu()
    try:
        array = np.array(value.numpy() if hasattr(value, "numpy") else value, subok=True)
    except ValueError as error:
        raise UsageError(f"{where} is not an array: its rows differ in length.") from error
    if array.dtype.kind not in "biufV" or array.dtype.fields:
        raise UsageError(
            f"{where} is a {type(value).__name__} of {array.dtype}, not an array of numbers. "
            "Give a NumPy array; load a file with numpy.load first."
        )
    return array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array


def _is_literal(items: list[Any]) -> bool:
    """Whether a list spells one array, as [[1, 2], [3, 4]] does."""
    return all(
        isinstance(item, numbers.Number) or (isinstance(item, list) and _is_literal(item))
        for item in items
    )
