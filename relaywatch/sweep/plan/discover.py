"""Finds the models in folders, and names them."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.models.formats import FORMATS, format_of
from relaywatch.models.loaders import mxnet_files
from relaywatch.runfolder.folder import JOURNAL
from relaywatch.sweep.results.folder import MARKER

_MODELS = (
    *(".keras", ".h5", ".hdf5", ".tflite", ".onnx", ".pt2", ".mlmodel"),
    *(".tvmscript", ".relax", ".tir", ".relay"),
)
_MODEL_LIKE = (".py", ".json", ".pb", ".pt", ".pth", ".params", ".safetensors")
_TVM_JSON = re.compile(rb'"root(_index)?"\s*:|"type(_key)?"\s*:\s*"(ir\.)?IRModule"')
_TVMSCRIPT = re.compile(rb"^@[\w.]*\b(ir_module|prim_func|(R|relax)\.function)\b", re.MULTILINE)


@dataclass(frozen=True)
class FoundModels:
    """The models of a sweep, and the files that were left out."""

    models: Mapping[str, Path]  # by name
    passed_over: Sequence[Path]  # files that a user might expect to be taken for models


def find_models(given: Sequence[Path], apart_from: Collection[Path] = ()) -> FoundModels:
    """Find the given models, and those in the given folders but for the files in `apart_from`.

    A name does not depend on where its folder is, so that a baseline can be made elsewhere.
    """
    passed_over: list[Path] = []
    depths: dict[Path, int] = {}  # how many parts of the path make the name
    for path in map(absolute, given):
        if not os.path.isdir(path) or _is_model_folder(path):  # noqa: PTH112 (it never raises)
            depths.setdefault(path.parent if path.name == "saved_model.pb" else path, 1)
            continue
        found = [model for model in _walk(path, passed_over, set()) if model not in apart_from]
        if not found:
            raise UsageError(f"There is no model in {path}. RelayWatch reads {FORMATS}.")
        for model in found:
            depths.setdefault(model, max(1, len(model.relative_to(path).parts)))
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        counts = Counter(names.values())
        if not (clashing := [path for path, name in names.items() if counts[name] > 1]):
            break
        depths.update({path: depths[path] + 1 for path in clashing})
    return FoundModels(
        {name: path for path, name in names.items()},
        [path for path in passed_over if path not in names and path not in apart_from],
    )


def absolute(path: Path | str) -> Path:
    """Return an absolute path without `..`.

    Symbolic links are not followed, since a download cache names its files by their hashes.
    """
    whole = Path(path).expanduser().absolute()
    if whole.name == "..":
        return whole.resolve()
    return whole.parent.resolve() / whole.name if ".." in whole.parts else whole


def _is_model_folder(folder: Path) -> bool:
    return folder.suffix.lower() == ".mlpackage" or os.path.lexists(folder / "saved_model.pb")


def _walk(folder: Path, passed_over: list[Path], seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    try:
        entries = [(path, path.is_dir()) for path in sorted(folder.iterdir())]
    except OSError:
        yield folder  # so that it gets a row, which says why it cannot be read
        return
    for path, is_folder in entries:
        if path.name.startswith("."):
            continue
        if not is_folder:
            if (epochs := _epochs(path)) is not None:
                yield from epochs[-1:] or [path]  # without parameters, its row says so
            elif _is_model(path):
                yield path
            elif path.suffix.lower() in _MODEL_LIKE:
                passed_over.append(path)
        elif _is_model_folder(path):
            yield path
        elif path.resolve() not in seen and not _is_not_for_models(path):
            yield from _walk(path, passed_over, seen)


def _is_not_for_models(folder: Path) -> bool:
    """Whether the folder is a run, a sweep or a virtual environment."""
    return any(os.path.lexists(folder / name) for name in (JOURNAL, MARKER, "pyvenv.cfg"))


def _epochs(path: Path) -> list[Path] | None:
    """Return an MXNet symbol's files of parameters, and None for any other file.

    The last one stands for the model, so that its name says which epoch was checked.
    """
    with suppress(OSError):
        if mxnet_files.is_symbol(path):
            return mxnet_files.epochs_of(path)
    return None


def _is_model(path: Path) -> bool:
    """Whether a file is a model. With a model's suffix, a damaged one counts, and gets its row."""
    suffix = path.suffix.lower()
    if suffix in _MODELS:
        return not path.name.endswith(".weights.h5")
    try:
        if not path.is_file() or suffix == ".params":  # those are found through their symbol
            return False
        if suffix not in (".py", ".json"):
            return bool(format_of(path))
        with path.open("rb") as file:
            head = file.read(1 << 20 if suffix == ".py" else 512).removeprefix(b"\xef\xbb\xbf")
    except (OSError, UsageError):
        return False
    return bool((_TVMSCRIPT if suffix == ".py" else _TVM_JSON).search(head))
