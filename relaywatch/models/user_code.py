"""Runs Python files that the user has named."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from itertools import count
from pathlib import Path
from typing import Any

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
