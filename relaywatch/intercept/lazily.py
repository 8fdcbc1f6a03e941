"""Patches a function whose name the user may have bound already, or whose module is yet to load."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any


def _forward(*arguments: Any, _relaywatch: Any, **keywords: Any) -> Any:
    return _relaywatch(*arguments, **keywords)


@contextmanager
def patched_in_place(function: FunctionType, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Route calls of a function, under any name, to `wrapper`, which first gets the original.

    It is the function's code that is replaced, so it must have no closure.
    """
    code, defaults = function.__code__, function.__kwdefaults__
    original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__ = defaults
    signature = inspect.signature(function)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    function.__kwdefaults__ = {**(defaults or {}), "_relaywatch": call}
    try:
        function.__code__ = _forward.__code__.replace(co_name=code.co_name)
        vars(function)["__signature__"] = signature
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, defaults
        vars(function).pop("__signature__", None)


@contextmanager
def when_imported(actions: Mapping[str, Callable[[ModuleType], None]]) -> Iterator[None]:
    """Call each action with the module of that name: now if it is loaded, or else once it is."""
    waiting = {name: action for name, action in actions.items() if name not in sys.modules}
    for name in actions.keys() - waiting.keys():
        actions[name](sys.modules[name])
    finder = _Finder(waiting)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        waiting.clear()
        with suppress(ValueError):  # the user's code may have put back an earlier list
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, waiting: dict[str, Callable[[ModuleType], None]]) -> None:
        self._waiting = waiting

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if action := self._waiting.pop(module.__name__, None):
                action(module)

        vars(spec.loader)["exec_module"] = execute_and_act
        return spec
