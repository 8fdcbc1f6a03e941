"""Finds TVM's own passes, and the names that they report to an instrument."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

import tvm

from relaywatch.data.recipe import Maker
from relaywatch.ir.compat.nodes import TIR_PACKAGES
from relaywatch.ir.compat.registry import function_names
from relaywatch.ir.dialects import load_dialects
from relaywatch.ir.passes.constructors import members_of
from relaywatch.ir.passes.user_code import Excerpt

# What TVM's drivers give the passes that have no default.
_USUAL_ARGUMENTS = {"StorageFlatten": "64", "NarrowDataType": "32", "BindTarget": "{target}"}


def factories() -> Iterator[tuple[str, str, Any]]:
    """Yield the package, the name and the value of each of TVM's pass factories."""
    graph_homes = (home for dialect in load_dialects() for home in dialect.pass_homes)
    for home in (*graph_homes, *(f"{package}.transform" for package in TIR_PACKAGES)):
        for name, value in list(vars(import_module(f"tvm.{home}")).items()):
            is_class = inspect.isclass(value) and issubclass(value, tvm.transform.Pass)
            is_base = name.endswith("Pass") or name == "Sequential"
            if name[0].isupper() and not is_base and (is_class or inspect.isfunction(value)):
                yield f"tvm.{home}", name, value


def native_pass_names() -> frozenset[str]:
    """Return the names, without their prefixes, that TVM's C++ passes and `Sequential` go by."""
    registered = (name.rpartition(".") for name in function_names())
    return frozenset({"sequential", *(name for home, _, name in registered if "transform" in home)})


def default_makers(target: str) -> dict[str, list[Maker]]:
    """Return, by the name that each pass reports, source that makes it with default arguments.

    A pass by itself comes before a sequence that holds it. `target` is a Python expression.
    """
    found: dict[str, list[Maker]] = {}
    for home, name, factory in factories():
        arguments = _USUAL_ARGUMENTS.get(name, "").format(target=target)
        # It may need arguments, or a library that is not there, or be an old name.
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            members = list(members_of(factory(*eval(f"[{arguments}]", {"tvm": tvm}))))
            excerpt = Excerpt()
            maker = excerpt.maker(f"{excerpt.library_name(home, name)}({arguments})")
            for member in members:
                makers = found.setdefault(str(member.info.name).strip(), [])
                makers.insert(0 if len(members) == 1 else len(makers), maker)
    return found
