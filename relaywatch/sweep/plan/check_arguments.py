"""The options of `relaywatch check` that are the same in every run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from relaywatch.errors import UsageError
from relaywatch.sweep.plan.discover import absolute
from relaywatch.sweep.plan.files import files_under, python_files

ROOT = "\0"  # stands before each absolute path in an argument, since no argument can hold it


@dataclass
class Shared:
    arguments: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    installed: list[Path] = field(default_factory=list)  # read by runs, but never sent to workers
    identity: list[str] = field(default_factory=list)  # the arguments, wherever their files are

    def add(self, option: str, value: object) -> None:
        """A flag, one value, or a list for an option that is repeated."""
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                self.arguments.append(option if each is True else f"{option}={each}")
                self.identity.append(self.arguments[-1])

    def add_file(self, option: str, file: Path | str, before: str = "", after: str = "") -> None:
        path = self.ship(file, option)
        self.arguments.append(f"{option}={before}{ROOT}{path}{after}")
        self.identity.append(f"{option}={before}{path.name}{after}")

    def add_arrays(self, option: str, texts: Sequence[str]) -> None:
        for text in texts:
            name, equals, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
            self.add_file(option, file, before=name + equals)

    def add_passes(self, texts: Sequence[str]) -> None:
        from relaywatch.models.plan import split_list

        for item in (item for text in texts for item in split_list(text)):
            source = item.partition("(")[0].rpartition(":")[0]
            if source.endswith(".py"):
                self.add_file("--passes", source, after=item.removeprefix(source))
            else:
                self.add("--passes", item)
                self.installed += _module_files(source) if source else []

    def ship(self, file: Path | str, option: str) -> Path:
        path = absolute(file)
        if not (files := files_under(path)):
            raise UsageError(f"Bad {option}: there is no file at {file}.")
        self.files += python_files(path) if path.suffix == ".py" else files
        return path


def _module_files(name: str) -> list[Path]:
    top = name.partition(".")[0]
    if top not in sys.modules or (spec := find_spec(top)) is None:
        return []
    homes = [Path(home) for home in spec.submodule_search_locations or ()]
    files = sorted(file for home in homes for file in home.rglob("*.py"))
    return files or (python_files(Path(spec.origin)) if spec.origin and spec.has_location else [])
