"""Records the arguments of passes as they are made. Passes without any are found by name later."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import copy
from functools import cache
from types import CodeType, FrameType
from typing import Any

import tvm

from relaywatch.data.literals import LARGEST_LITERAL
from relaywatch.intercept.patches import SharedPatches, patched
from relaywatch.ir.passes.builtin import factories
from relaywatch.ir.passes.constructors import Origin, forget_all, members_of, remember

_CALLER = 2  # the depth of a wrapper's caller, counting the frame of `patched`


def capture_factories() -> Callable[[], None]:
    """Record the arguments of every pass factory. Return a function that stops the recording.

    Calls may overlap, and the recording goes on until each has been stopped.
    """
    return _PATCHES.hold()


def _patch(patches: ExitStack) -> None:
    patches.callback(forget_all)
    with suppress(Exception):  # an unknown TVM is still watched, with default arguments
        for api, name in _entry_points():
            patches.enter_context(patched(api, name, _make))
        patches.enter_context(patched(tvm.transform.PassInfo, "__init__", _describe))
        patches.enter_context(
            patched(tvm.transform.Pass, "__init_handle_by_constructor__", _create)
        )


_PATCHES = SharedPatches(_patch)


@cache
def _factories() -> dict[CodeType, tuple[Any, list[inspect.Parameter]]]:
    functions = (value for _, _, value in factories() if inspect.isfunction(value))
    found = {f.__code__: (f, list(inspect.signature(f).parameters.values())) for f in functions}
    return {code: entry for code, entry in found.items() if entry[1]}


def _entry_points() -> set[tuple[Any, str]]:
    """Return the `_ffi_api` functions that make passes. Constructors cannot be patched."""
    found = set()
    for code, (function, _) in _factories().items():
        api = function.__globals__.get("_ffi_api")
        found |= {(api, name) for name in code.co_names if name[0].isupper() and hasattr(api, name)}
    classes = {(api, name) for api, name in found if name.endswith(("Pattern", "Pass"))}
    return found - classes


def _make(original: Any, *arguments: Any) -> Any:
    made, frame = original(*arguments), sys._getframe(_CALLER)
    if frame.f_code in _factories() and isinstance(made, tvm.transform.Pass):
        factory, parameters = _factories()[frame.f_code]
        values = frame.f_locals
        given = {p.name: values.get(p.name) for p in parameters}
        changed = {
            p.name: _kept(given[p.name]) for p in parameters if given[p.name] is not p.default
        }
        if changed and not any(map(_holds_weights, changed.values())):
            leading = [changed.pop(p.name) for p in parameters[:1] if p.default is p.empty]
            for member in members_of(made):
                remember(member.info, Origin(factory, leading, changed), by_tvm=_by_tvm(frame))
    return made


def _describe(original: Any, info: Any, *arguments: Any, **keywords: Any) -> None:
    """Record a function that a decorator such as `module_pass` is making a `PassInfo` for."""
    original(info, *arguments, **keywords)
    frame = sys._getframe(_CALLER)
    if not frame.f_code.co_name.startswith("create_"):
        return
    function = frame.f_locals.get("pass_arg")
    own_name = frame.f_code.co_name.removeprefix("create_")
    decorator = frame.f_globals.get(own_name) or frame.f_globals.get("prim_func_pass")
    if inspect.isfunction(function) and decorator is not None:
        settings = {"opt_level": int(info.opt_level), "name": str(info.name)}
        by_tvm = str(function.__module__).startswith("tvm.")
        remember(info, Origin(decorator, [function], settings, decorates=True), by_tvm=by_tvm)


def _create(original: Any, made: Any, *arguments: Any) -> None:
    """Record the arguments of an instance of a class that such a decorator has wrapped."""
    original(made, *arguments)
    frame = sys._getframe(_CALLER)
    if "pass_cls" in frame.f_code.co_freevars:
        values = frame.f_locals
        origin = Origin(values["pass_cls"], values.get("args", ()), values.get("kwargs", {}))
        remember(made.info, origin, by_tvm=_by_tvm(frame))


def _kept(value: Any) -> Any:
    return copy(value) if type(value) in (list, dict) else value


def _holds_weights(value: Any) -> bool:
    """Whether it has large tensors, which cannot be source and must not be kept alive."""
    shapes = (getattr(item, "shape", ()) for item in value.values()) if type(value) is dict else ()
    return any(isinstance(s, tuple) and math.prod(s) > LARGEST_LITERAL for s in shapes)


def _by_tvm(factory: FrameType) -> bool:
    return factory.f_back is None or factory.f_back.f_globals.get("__name__", "").startswith("tvm.")
