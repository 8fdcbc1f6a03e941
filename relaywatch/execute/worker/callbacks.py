"""Lets a worker call functions that the user registered with TVM in their own process."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relaywatch.data.tensors import Blob, leaves
from relaywatch.errors import brief
from relaywatch.execute.failure import Failure, FailureKind
from relaywatch.execute.messages import Callback, CallbackResult
from relaywatch.ir.compat.arrays import aligned_copy
from relaywatch.ir.compat.registry import (
    find_function,
    function_names,
    register_function,
    remove_function,
)
from relaywatch.ir.compat.values import arrays_in, from_tvm_value, to_tvm_value


class UserFunctions:
    """Registers, in a worker, a stand-in for each function that only the user's process has."""

    def __init__(self, ask: Callable[[Callback], CallbackResult]) -> None:
        self._ask = ask
        self._missing: frozenset[str] = frozenset()
        self._failure: Failure | None = None
        self._stand_ins: set[str] = set()
        self._graphs_read: set[str] = set()

    def expect(self, names: frozenset[str]) -> None:
        """Take note of the functions that the user's process has."""
        self._missing = names - (function_names() - self._stand_ins)
        self._graphs_read.clear()

    def provide(self, names: Iterable[str]) -> None:
        """Register stand-ins for those of `names` that are missing here.

        Only what a snapshot names is provided, or TVM's compiler would find the user's hooks too.
        """
        for name in self._missing.intersection(names) - self._stand_ins:
            if find_function(name) is None:
                register_function(name, partial(self._call, name))
                self._stand_ins.add(name)

    @contextmanager
    def lent(self, names: Iterable[str]) -> Iterator[None]:
        """Provide functions only during a `with` block. This is for hooks of TVM's compiler."""
        before = set(self._stand_ins)
        self.provide(names)
        try:
            yield
        finally:
            for name in self._stand_ins - before:
                remove_function(name)
            self._stand_ins = before

    def provide_for_graph(self, source: Blob) -> None:
        """Provide the functions that a graph's JSON names."""
        if self._missing and source.digest not in self._graphs_read:
            self._graphs_read.add(source.digest)
            text = source.text.replace("\\/", "/")
            self.provide(name for name in self._missing if json.dumps(name) in text)

    def take_failure(self, kernel: str | None = None) -> Failure | None:
        """Return why a stand-in last failed, and forget it. `kernel` is the one that called it."""
        failure, self._failure = self._failure, None
        return failure and replace(failure, kernel=kernel)

    def _call(self, name: str, *raw_arguments: Any) -> Any:
        arguments = from_tvm_value(raw_arguments)
        if problem := _unsendable(arguments):
            result = CallbackResult(error=problem)
        else:
            result = self._ask(Callback(name, _copied(arguments)))
        if result.error is not None:
            self._failure = _failure(name, result)
            raise RuntimeError(self._failure.reason)
        for array, after in zip(arrays_in(arguments), arrays_in(result.arguments), strict=True):
            array[...] = after
        return to_tvm_value(_copied(result.returned))


def call_registered(request: Callback) -> CallbackResult:
    """In the user's process, call the function that a worker asks for."""
    function = find_function(request.name)
    if function is None:
        return CallbackResult(error="is not registered in this process")
    arguments = _copied(request.arguments)
    try:
        returned = from_tvm_value(function(*map(to_tvm_value, arguments)))
    except Exception as error:
        return CallbackResult(error=brief(error), was_called=True)
    if problem := _unsendable(returned):
        return CallbackResult(error=problem)
    return CallbackResult(_copied(returned), arguments)


def _failure(name: str, result: CallbackResult) -> Failure:
    function = f"the registered function {name!r}"
    if not result.was_called:
        return Failure(FailureKind.UNSUPPORTED, f"{function} {result.error}")
    reason = f"calls {function}, which raises {result.error}"
    return Failure(FailureKind.RAISED, reason, error_text=result.error)


def _copied(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return aligned_copy(value) if isinstance(value, np.ndarray) else value


def _unsendable(value: Any) -> str | None:
    for leaf in leaves(value):
        if "tvm" in type(leaf).__module__ and not isinstance(leaf, str):
            return f"takes or gives a {type(leaf).__name__}, which cannot leave its process"
    return None
