"""TVM's own passes, by the names that they report."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

import tvm

from relaywatch.data.recipe import Maker
from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.passes.constructors import members_of
from relaywatch.ir.passes.user_code import Excerpt

_HOMES = ("relax.transform", "tirx.transform", "s_tir.transform", "relax.backend")
_RELAY_HOMES = ("relay.transform", "relay.qnn.transform", "tir.transform")
# What TVM's drivers give the passes that have no default.
_USUAL_ARGUMENTS = {"StorageFlatten": "64", "NarrowDataType": "32", "BindTarget": "{target}"}


def factories() -> Iterator[tuple[str, str, Any]]:
    """Each with its package and its name."""
    for home in _HOMES if has_tirx() else _RELAY_HOMES:
        for name, value in list(vars(import_module(f"tvm.{home}")).items()):
            is_class = inspect.isclass(value) and issubclass(value, tvm.transform.Pass)
            is_base = name.endswith("Pass") or name == "Sequential"
            if name[0].isupper() and not is_base and (is_class or inspect.isfunction(value)):
                yield f"tvm.{home}", name, value


def default_makers(target: str) -> dict[str, list[Maker]]:
    """A pass by itself comes before a sequence that holds it. `target` is an expression."""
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
