"""Reads the user's `.npy` and `.npz` files, and fits them to the model's inputs."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from relaywatch.data.dtypes import is_float, numpy_dtype
from relaywatch.data.tensors import Array, describe_type
from relaywatch.errors import UsageError
from relaywatch.models.frameworks import failing_as
from relaywatch.models.model import Input, Shapes
from relaywatch.models.shapes import arrangement, describe, input_named

NamedArray = tuple[str | None, Array]
_SAVE = "Save arrays of numbers with numpy.save or numpy.savez."


def read_arrays(texts: Sequence[str], option: str) -> list[NamedArray]:
    """Read each FILE or NAME=FILE of `option`. An array without a name is paired with None."""
    found: list[NamedArray] = []
    for text in texts:
        name, _, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
        arrays = _read(Path(file).expanduser(), option)
        if name and len(arrays) != 1:
            raise UsageError(f"Bad {option}: {file} has {len(arrays)} arrays. Leave {name}= out.")
        found += [(name, arrays[0][1])] if name else arrays
    return found


def read_inputs(texts: Sequence[str]) -> dict[str, Array] | list[Array] | None:
    """Return the files of `--inputs` as `RelayWatch` takes them: all by name, or all in order."""
    arrays = read_arrays(texts, "--inputs")
    named = {name: array for name, array in arrays if name is not None}
    if named and len(named) != len(arrays):
        raise UsageError("Bad --inputs: give each array a name of its own, or give none a name.")
    return named or [array for _, array in arrays] or None


def read_reference(texts: Sequence[str]) -> tuple[Array, ...] | None:
    """Return the files of `--reference` as `RelayWatch` takes them."""
    return tuple(array for _, array in read_arrays(texts, "--reference")) or None


def _read(path: Path, option: str) -> list[NamedArray]:
    try:
        with path.open("rb") as file:
            head = file.read(6)
    except OSError as error:
        raise UsageError(f"Bad {option}: cannot read {path}: {error.strerror}.") from None
    if head != b"\x93NUMPY" and not zipfile.is_zipfile(path):
        raise UsageError(f"Bad {option}: {path} is not a .npy or .npz file, or is cut off. {_SAVE}")
    with failing_as(f"Bad {option}: cannot read {path}", _SAVE):
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays: list[NamedArray] = [(None, loaded)]
        else:
            with loaded:
                arrays = [(None if key.startswith("arr_") else key, loaded[key]) for key in loaded]
    if not arrays or not all(
        isinstance(a, np.ndarray) and a.dtype.kind in "biuf" for _, a in arrays
    ):
        raise UsageError(f"Bad {option}: {path} does not hold arrays of numbers. {_SAVE}")
    return arrays


def fit_arrays(arrays: Sequence[NamedArray], inputs: Sequence[Input]) -> dict[str, Array]:
    """Return the arrays by the names of the model's inputs, in its layout and types."""
    pairs = [(input_named(name, inputs, "--inputs"), a) for name, a in arrays if name is not None]
    taken = [wanted.name for wanted, _ in pairs]
    rest = [wanted for wanted in inputs if wanted.name not in taken]
    bare = [array for name, array in arrays if name is None]
    if len(bare) > len(rest) or len(set(taken)) < len(taken):
        raise UsageError(f"Bad --inputs: there are too many arrays. {describe(inputs)}")
    pairs += zip(rest, bare, strict=False)
    return {wanted.name: _fit(array, wanted) for wanted, array in pairs}


def _fit(array: Array, wanted: Input) -> Array:
    found = describe_type(array.dtype.name, array.shape)
    if (way := arrangement(array.shape, wanted)) is None or not array.size:
        raise UsageError(f"Bad --inputs: an array of {found} does not fit {wanted}.")
    adds_batch, order = way
    if adds_batch and wanted.dims and isinstance(size := wanted.dims[0], int) and size != 1:
        raise UsageError(f"Bad --inputs: an array of {found} is one sample, too few for {wanted}.")
    array = (array[None] if adds_batch else array).transpose(order)
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(wanted.dtype), order="C")
    if not is_float(wanted.dtype) and not np.array_equal(converted, array):
        raise UsageError(
            f"Bad --inputs: an array of {found} has values that {wanted} cannot hold. "
            "Quantise or round them first."
        )
    return converted


def attention_masks(inputs: Sequence[Input], shapes: Shapes) -> dict[str, Array]:
    """Make masks for the inputs that are named as such, since random values are no valid mask.

    They are all ones, but for padding at the end of the last sequence.
    """
    masks = {}
    for wanted in inputs:
        if "mask" in wanted.name.lower() and len(shapes[wanted.name]) == 2:
            rows, length = shapes[wanted.name]
            masks[wanted.name] = np.ones((rows, length), numpy_dtype(wanted.dtype))
            masks[wanted.name][-1, length - length // 4 :] = 0
    return masks
