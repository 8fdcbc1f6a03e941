"""The `.npz` files under `inputs/`: the arguments of each call, and the reference's results."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from relaywatch.data.tensors import Array
from relaywatch.runfolder.folder import INPUTS, RunFolder

_REFERENCE = "reference"


def write_inputs(
    folder: RunFolder, module: int, entry: int, call: int | None, arrays: Mapping[str, Array]
) -> None:
    """Save the arguments of one call, by name. Calls count from 0 here, and from 1 on disk.

    None is the witness that a search found.
    """
    name = "witness" if call is None else f"call{call + 1}"
    write_arrays(folder, f"module{module}-entry{entry}-{name}", arrays)


def read_inputs(folder: RunFolder, module: int) -> list[dict[str, Array]]:
    """Return the arguments of each call of each entry function of a module, witnesses first."""
    calls = list(map(_read, sorted((folder.path / INPUTS).glob(f"module{module}-*-witness.npz"))))
    for first in sorted((folder.path / INPUTS).glob(f"module{module}-entry*-call1.npz")):
        calls.append(_read(first))
        if (second := first.with_name(first.name.replace("call1", "call2"))).exists():
            calls.append(calls[-1] | _read(second))  # it has only those that differ
    return calls


def write_reference(folder: RunFolder, results: Sequence[Array]) -> None:
    """Save what the reference gave."""
    write_arrays(folder, _REFERENCE, {str(number): array for number, array in enumerate(results)})


def read_reference(folder: RunFolder) -> tuple[Array, ...] | None:
    """Return what the reference gave, or None if that was not saved."""
    arrays = read_arrays(folder, _REFERENCE)
    return None if arrays is None else tuple(arrays.values())


def read_arrays(folder: RunFolder, name: str) -> dict[str, Array] | None:
    """Return what `write_arrays` saved under a name, or None."""
    file = folder.path / INPUTS / f"{name}.npz"
    return _read(file) if file.exists() else None


def write_arrays(folder: RunFolder, name: str, arrays: Mapping[str, Array]) -> None:
    """Save arrays under a name."""
    if arrays and folder.error is None:
        folder.write(f"{INPUTS}/{name}.npz", as_npz(arrays))


def as_npz(arrays: Mapping[str, Array]) -> memoryview:
    """Return an `.npz` file. It has no bfloat16 or float8, so those become float32, exactly."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for key, array in arrays.items():
            portable = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, portable, allow_pickle=False)
    return content.getbuffer()


def _read(file: Path) -> dict[str, Array]:
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)
