"""Runs Python files that the user has named."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from importlib.machinery import SourceFileLoader
from itertools import count
from pathlib import Path
from typing import Any, cast

from relaywatch.errors import UsageError
from relaywatch.models.frameworks import failing_as

_NUMBERS = count(1)


def run_file(path: Path, names: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Run a file with `names` predefined, and return its globals.

    It stays in `sys.modules`, where TVMScript looks for a class's source.
    """
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give the path of a Python file.")
    name = f"relaywatch_user_file_{next(_NUMBERS)}"
    loader = SourceFileLoader(name, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(names or {})
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for the files beside it
    with failing_as(f"Running {path} failed"):
        try:
            exec(loader.source_to_code(path.read_bytes(), loader.path), vars(module))
        except SystemExit:
            raise UsageError(
                f"{path} exits when it is run. For a whole script, use `relaywatch run`."
            ) from None
    return vars(module)


def users_value(source: str, name: str, option: str) -> Any:
    """Return what a Python file, or a module that can be imported, defines as `name`."""
    if source.endswith(".py"):
        names = run_file(Path(source).expanduser())
    else:
        with failing_as(f"Bad {option}: cannot import {source}", "For a file, give its .py too."):
            names = vars(importlib.import_module(source))
    if name not in names:
        raise UsageError(f"Bad {option}: {source} defines no {name!r}.{guess(name, list(names))}")
    return names[name]


def users_driver(text: str | None) -> Callable[[Any], Any] | None:
    """Return the function that `--driver` names, if it was given."""
    if text is None:
        return None
    source, _, name = text.rpartition(":")
    driver = users_value(source, name, "--driver") if source else None
    if not callable(driver):
        raise UsageError(f"Bad --driver {text!r}. Name a function, as in calls.py:drive.")
    return cast("Callable[[Any], Any]", driver)


def guess(name: str, names: list[str]) -> str:
    """Return a sentence that suggests the nearest of `names`, or nothing if none is near."""
    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, names, 1))
