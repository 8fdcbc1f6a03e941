"""Finds the two files of an MXNet checkpoint: PREFIX-symbol.json and PREFIX-NNNN.params."""

from __future__ import annotations

import os
import re
from pathlib import Path

from relaywatch.errors import UsageError

_MAGIC = (0x112).to_bytes(8, "little")  # of `mx.nd.save`. TVM's .params files have another
_SYMBOL = "-symbol.json"
_TAIL = 512


def is_parameters(head: bytes) -> bool:
    """Whether `mx.nd.save` wrote the file that starts with these bytes."""
    return head.startswith(_MAGIC)


def is_symbol(path: Path) -> bool:
    """Whether the file is named as a symbol, or is JSON that ends with MXNet's version."""
    if path.name.endswith(_SYMBOL):
        return True
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        return b'"mxnet_version"' in file.read()


def epochs_of(symbol: Path) -> list[Path]:
    """Return the files of parameters beside a symbol, from the first epoch to the last."""
    prefix = symbol.name.removesuffix(_SYMBOL) if symbol.name.endswith(_SYMBOL) else symbol.stem
    pattern = re.compile(re.escape(prefix) + r"(?:-([0-9]+))?\.params")
    matches = [(pattern.fullmatch(path.name), path) for path in symbol.parent.iterdir()]
    return [path for _, path in sorted((int(m[1] or 0), path) for m, path in matches if m)]


def symbol_of(parameters: Path) -> Path | None:
    """Return the symbol beside a file of parameters, if there is one."""
    prefixes = (re.sub(r"-[0-9]+$", "", parameters.stem), parameters.stem)
    names = [prefix + ending for ending in (_SYMBOL, ".json") for prefix in prefixes]
    paths = map(parameters.with_name, names)
    return next((path for path in paths if path.is_file() and is_symbol(path)), None)


def checkpoint_files(path: Path) -> tuple[Path, Path]:
    """Return the symbol and the parameters, given either. Raises `UsageError` if one is missing."""
    if not is_symbol(path):
        if (symbol := symbol_of(path)) is None:
            raise UsageError(
                f"{path} holds an MXNet model's parameters, and has no PREFIX{_SYMBOL} beside it. "
                "Save both files, with `save_checkpoint` or a Gluon block's `export`."
            )
        return symbol, path
    epochs = epochs_of(path)
    if not epochs:
        raise UsageError(
            f"{path} is an MXNet symbol, and has no PREFIX-NNNN.params beside it. "
            "Keep both files in one folder, under the same prefix."
        )
    if len(epochs) > 1:
        raise UsageError(
            f"{path} has the parameters of {len(epochs)} epochs beside it. "
            f"Give the file of the one to check, such as {epochs[-1]}."
        )
    return path, epochs[0]
