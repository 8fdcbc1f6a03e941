"""The options of `relaywatch check` that are the same in every run."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.models.pass_list import split_list
from relaywatch.sweep.plan.discover import absolute
from relaywatch.sweep.plan.files import files_under, python_files
from relaywatch.tuning.logs import Log

# Stands before each absolute path in an argument, where a Dask worker puts the folder that it has
# unpacked the files into. No real argument can hold this character.
ROOT = "\0"


@dataclass(frozen=True)
class CommonArguments:
    """Arguments for every run, and the files that they make a run read."""

    arguments: tuple[str, ...] = ()
    identity: tuple[str, ...] = ()  # the same, with only the name of each file
    files: tuple[Path, ...] = ()
    installed: tuple[Path, ...] = ()  # read by runs, but never sent to workers


def common_arguments(
    *,
    passes: Sequence[str],
    inputs: Sequence[str],
    reference: Sequence[str],
    custom_objects: Path | None,
    log: Log | None,
    ship: Sequence[str],
    plain: Mapping[str, object],
) -> CommonArguments:
    """Turn the sweep's options into arguments of `check`. Raises `UsageError` for a missing file.

    `plain` has the options that name no file: each is a flag, one value, or a list of values.
    """
    parts = [_pass(item) for text in passes for item in split_list(text)]
    parts += [*_arrays("--inputs", inputs), *_arrays("--reference", reference)]
    if custom_objects is not None:
        parts.append(_file("--custom-objects", custom_objects))
    if log is not None:
        parts.append(_file("--tuning-log", log.path))
        if log.workloads_path is not None:
            parts.append(CommonArguments(files=_files_at(log.workloads_path, "--tuning-log")))
    parts += [CommonArguments(files=_files_at(path, "--ship")) for path in ship]
    parts += [_plain(option, value) for option, value in plain.items()]
    return CommonArguments(
        tuple(argument for part in parts for argument in part.arguments),
        tuple(argument for part in parts for argument in part.identity),
        tuple(file for part in parts for file in part.files),
        tuple(file for part in parts for file in part.installed),
    )


def _plain(option: str, value: object) -> CommonArguments:
    arguments = tuple(
        option if each is True else f"{option}={each}"
        for each in (value if isinstance(value, list) else [value])
        if each is not None and each is not False
    )
    return CommonArguments(arguments, arguments)


def _file(option: str, file: Path | str, before: str = "", after: str = "") -> CommonArguments:
    path = absolute(file)
    return CommonArguments(
        (f"{option}={before}{ROOT}{path}{after}",),
        (f"{option}={before}{path.name}{after}",),
        _files_at(file, option),
    )


def _arrays(option: str, texts: Sequence[str]) -> Iterator[CommonArguments]:
    for text in texts:
        name, equals, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
        yield _file(option, file, before=name + equals)


def _pass(item: str) -> CommonArguments:
    source = item.partition("(")[0].rpartition(":")[0]
    if source.endswith(".py"):
        return _file("--passes", source, after=item.removeprefix(source))
    installed = _module_files(source) if source else []
    return replace(_plain("--passes", item), installed=tuple(installed))


def _files_at(file: Path | str, option: str) -> tuple[Path, ...]:
    path = absolute(file)
    if not (files := files_under(path)):
        raise UsageError(f"Bad {option}: there is no file at {file}.")
    return tuple(python_files(path) if path.suffix == ".py" else files)


def _module_files(name: str) -> list[Path]:
    top = name.partition(".")[0]
    if top not in sys.modules or (spec := find_spec(top)) is None:
        return []
    homes = [Path(home) for home in spec.submodule_search_locations or ()]
    files = sorted(file for home in homes for file in home.rglob("*.py"))
    return files or (python_files(Path(spec.origin)) if spec.origin and spec.has_location else [])
