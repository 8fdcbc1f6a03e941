"""Reports the calls that Python code makes on built modules, and on the objects that they return.

The patches stay for as long as a watch exists, since a function may be fetched before a block.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import tvm

from relaywatch.data.calls import is_runtime_function
from relaywatch.intercept.compiles import patched_drivers
from relaywatch.intercept.executors import wrapper_for
from relaywatch.intercept.patches import SharedPatches, patched
from relaywatch.ir.compat.registry import find_function, function_names
from relaywatch.ir.compat.runtime import (
    address_of,
    function_class,
    module_class,
    registry_module,
    with_wrapper,
)
from relaywatch.ir.passes.user_code import user_scopes

# Takes a runtime function itself, its name and its arguments, and gives the call's result.
Redirection = Callable[[Callable[..., Any], str, Sequence[Any]], Any]


class CallListener(Protocol):
    """Is told of calls. A `place` is a runtime module's address, or the path of a library."""

    def note_built(self, place: int | str) -> None:
        """Note that the passes since the last build have given this module."""

    def note_copy(self, source: int | str, place: int | str) -> None:
        """Note that one module has the code of another: it is its executor, or its export."""

    def before_call(
        self, place: int | None, function: str, arguments: Sequence[Any], names: Sequence[str]
    ) -> Callable[[Any], None]:
        """Note a call, and return what to give its result to. The runtime's have no `place`."""


_LISTENERS: list[CallListener] = []
_THREAD = threading.local()


@contextmanager
def listening_to_calls(listener: CallListener) -> Iterator[None]:
    """Tell a listener of the calls that any thread makes."""
    release = capture_calls()
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        _LISTENERS.remove(listener)
        release()


@contextmanager
def redirecting_runtime_calls(redirection: Redirection) -> Iterator[None]:
    """Hand this thread's calls of runtime functions to `redirection`."""
    release, _THREAD.redirection = capture_calls(), redirection
    try:
        yield
    finally:
        _THREAD.redirection = None
        release()


class _AllListeners:
    """Implements `executors.Reporter`."""

    @property
    def is_listening(self) -> bool:
        return bool(_LISTENERS)

    def copied(self, source: int | str | None, place: int | str | None) -> None:
        for listener in list(_LISTENERS):
            if source is not None and place is not None:
                listener.note_copy(source, place)

    def called(
        self,
        call: Callable[[], Any],
        place: int | None,
        function: str,
        arguments: Sequence[Any],
        names: Sequence[str] = (),
    ) -> Any:
        waiting = [each.before_call(place, function, arguments, names) for each in list(_LISTENERS)]
        result = call()
        for after_call in waiting:
            after_call(result)
        return result


_ALL = _AllListeners()


def _patch(patches: ExitStack) -> None:
    patches.enter_context(patched(module_class(), "get_function", _get_function))
    patches.enter_context(patched(registry_module(), "_get_global_func", _get_global_function))
    patches.enter_context(patched(tvm.runtime.Module, "export_library", _export))
    patches.enter_context(patched(tvm.runtime.module, "load_module", _load, [tvm.runtime]))
    patches.enter_context(patched_drivers(_build))
    _fetch_again(patches)


def _fetch_again(patches: ExitStack) -> None:
    """Wraps the runtime functions that the user's global variables hold already."""
    kind = function_class()
    places = [(s, key) for s in user_scopes() for key, v in list(s.items()) if type(v) is kind]
    runtime_names = filter(is_runtime_function, function_names()) if places else ()
    fetched = {address_of(function): function for function in map(find_function, runtime_names)}
    for scope, key in places:
        if (wrapped := fetched.get(address_of(scope[key]))) is not None:
            patches.callback(_put_back, scope, key, wrapped, scope[key])
            scope[key] = wrapped


def _put_back(scope: dict[str, Any], key: str, wrapped: Any, original: Any) -> None:
    if scope.get(key) is wrapped:
        scope[key] = original


def _get_function(get: Any, module: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
    function = get(module, name, *arguments, **keywords)
    wrapper = wrapper_for(module, str(name), _ALL)
    return function if wrapper is None else with_wrapper(function, wrapper)


def _get_global_function(get: Any, name: str, *arguments: Any) -> Any:
    function = get(name, *arguments)
    if function is None or not is_runtime_function(name):
        return function
    return with_wrapper(function, partial(_call_runtime, str(name)))


def _call_runtime(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if (redirection := getattr(_THREAD, "redirection", None)) is not None:
        return redirection(function, name, arguments)
    return _ALL.called(partial(function, *arguments), None, name, arguments)


def _build(build: Any, *arguments: Any, **keywords: Any) -> Any:
    built = build(*arguments, **keywords)
    is_module = isinstance(built, module_class())
    for part in [built] if is_module else getattr(built, "__dict__", {}).values():
        if isinstance(part, module_class()) and (address := address_of(part)) is not None:
            for listener in list(_LISTENERS):
                listener.note_built(address)
    return built


def _export(export: Any, module: Any, file_name: Any, *arguments: Any, **keywords: Any) -> Any:
    result = export(module, file_name, *arguments, **keywords)
    _ALL.copied(address_of(module), _place_of(file_name))
    return result


def _load(load: Any, path: Any, *arguments: Any, **keywords: Any) -> Any:
    module = load(path, *arguments, **keywords)
    _ALL.copied(_place_of(path), address_of(module))
    return module


def _place_of(path: Any) -> str | None:
    with suppress(TypeError, OSError):
        return os.fsdecode(os.path.realpath(path))
    return None


capture_calls = SharedPatches(_patch).hold
