"""Lists the files that a run reads. They are sent to workers, and hashed to notice changes."""

from __future__ import annotations

import ast
import mmap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from relaywatch.errors import UsageError
from relaywatch.models.formats import format_of
from relaywatch.models.frameworks import failing_as, require
from relaywatch.models.loaders.mxnet_files import checkpoint_files
from relaywatch.models.model import ModelFormat


def model_files(path: Path) -> list[Path]:
    """Return the files that make up a model. Raises `UsageError` if it is plainly not one."""
    if path.is_fifo():
        raise UsageError(f"{path} is a pipe, which cannot be read once for each run. Give a file.")
    kind = format_of(path)
    if kind is ModelFormat.MXNET:
        return list(checkpoint_files(path))
    if kind is ModelFormat.CORE_ML:
        return files_under(path)
    if kind is ModelFormat.SAVED_MODEL:
        parts = [*sorted(path.glob("*.pb")), path / "variables", path / "assets"]
        return [file for part in parts for file in files_under(part)]
    if kind is ModelFormat.SCRIPT:
        return python_files(path)
    return [path, *(_external_data(path) if kind is ModelFormat.ONNX else ())]


def files_under(path: Path) -> list[Path]:
    """Return the file itself, or all the files below a folder but for Python's caches."""
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]


def python_files(script: Path) -> list[Path]:
    """Return a script, and the modules and packages beside it that it imports, directly or not."""
    found = [script]
    for file in found:  # the list grows as imports are found
        for name in _imports(file):
            beside = [script.parent / f"{name}.py", *sorted((script.parent / name).rglob("*.py"))]
            found += [other for other in beside if other.is_file() and other not in found]
    return found


def _imports(file: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):  # its run reports it
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _external_data(model: Path) -> list[Path]:
    """List an ONNX model's data files.

    They must be in its own folder, or a model could have any other file sent to a cluster.
    """
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"location") < 0:
            return []
    with failing_as(f"{model} is not an ONNX model, or is truncated", "Export it again."):
        loaded = require("onnx").load(str(model), format="protobuf", load_external_data=False)
    files = [model.parent / name for name in sorted(set(_locations(loaded)))]
    homes = (model.parent.resolve(), model.resolve().parent)
    for data in files:
        is_beside = data.is_relative_to(model.parent) and ".." not in data.parts
        if not is_beside or not any(data.resolve().is_relative_to(home) for home in homes):
            raise UsageError(
                f"{model} has external data outside its folder ({data}). Keep it beside the model."
            )
    return [data for data in files if data.is_file()]


def _locations(message: Any) -> Iterator[str]:
    """Yield each tensor's external file, including those in attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(inner)


def digest(files: Iterable[Path], *facts: object) -> str:
    """Hash `facts` and the files' names and contents, which a fresh checkout or install keeps."""
    whole = xxhash.xxh3_128(ascii(facts).encode())
    for path in files:
        with path.open("rb") as file:
            while chunk := file.read(1 << 22):
                whole.update(chunk)
            whole.update(ascii((path.name, file.tell())).encode())
    return whole.hexdigest()


def packed(files: Iterable[Path], folder: Path | None = None) -> dict[str, bytes]:
    """Read files for `unpack`. Each is named by its path from `folder`, or else from the root."""
    return {str(f.relative_to(folder or f.anchor)): f.read_bytes() for f in dict.fromkeys(files)}


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    """Write files into a folder. The names come from another machine, and must stay inside it."""
    for name, content in files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise UsageError(f"Refusing to write {name!r}, which is outside {folder}.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
