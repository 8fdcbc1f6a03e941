"""Knows which functions of each kind of runtime module run the user's program, and on what."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

from relaywatch.ir.compat.runtime import address_of, module_class, module_kind

Wrapper = Callable[..., Any]  # takes the function itself, and then its arguments
_MACHINES = ("relax.VirtualMachine", "VirtualMachine")
_GRAPH_EXECUTORS = ("GraphExecutor", "GraphRuntime")
_FACTORIES = ("Executable", "Factory")
_COMPILERS = ("BuildModule", "Compiler", "CodegenModule")  # Relay's drivers are modules too
_HOUSEKEEPING = frozenset(
    [
        "get_function_arity",
        "get_function_param_name",
        "get_input_index",
        "get_num_outputs",
        "get_output",
        "get_output_arity",
        "init",
        "invoke_closure",
        "invoke_return_to_device",
        "load_late_bound_consts",
        "profile",
        "set_input_with_param_module",
        "set_instrument",
        "set_one_input",
        "set_outputs",
        "vm_initialization",
    ]
)


class Reporter(Protocol):
    """Passes on what a wrapper has seen."""

    @property
    def is_listening(self) -> bool:
        """Whether anyone is to be told."""

    def copied(self, source: int | None, place: int | None) -> None:
        """Say that the module at `place` has the code of the one at `source`."""

    def called(
        self,
        call: Callable[[], Any],
        place: int | None,
        function: str,
        arguments: Sequence[Any],
        names: Sequence[str] = (),
    ) -> Any:
        """Return `call()`, and report it as a call of `function` with these arguments."""


def wrapper_for(module: Any, name: str, reporter: Reporter) -> Wrapper | None:
    """Return the wrapper for one function of a runtime module, or None if it needs none."""
    kind, place = module_kind(module), address_of(module)
    if kind == "rpc" or place is None:
        return None  # its tensors would have to cross the network
    if kind.endswith(_COMPILERS):
        return None
    if kind in _MACHINES:
        return _MACHINES_BY_PLACE.setdefault(place, _Machine(place, reporter)).wrapper(name)
    if kind in _GRAPH_EXECUTORS:
        return partial(_run_graph, module, reporter) if name == "run" else None
    if kind.endswith(_FACTORIES) or name == "vm_load_executable":
        return partial(_make_executor, place, reporter)
    return partial(_call, place, reporter, name)


def _call(place: int, reporter: Reporter, name: str, function: Any, *arguments: Any) -> Any:
    if all(isinstance(argument, str) for argument in arguments):
        return function(*arguments)  # it asks for the module's source, its symbols or the like
    return reporter.called(partial(function, *arguments), place, name, arguments)


def _make_executor(place: int, reporter: Reporter, function: Any, *arguments: Any) -> Any:
    made = function(*arguments)
    if isinstance(made, module_class()):
        reporter.copied(place, address_of(made))
    return made


def _run_graph(module: Any, reporter: Reporter, run: Any, *arguments: Any) -> Any:
    """The inputs are read from the executor, since a script may write straight into them."""
    inputs = {}
    if reporter.is_listening:
        with suppress(AttributeError):  # an older executor cannot list its inputs
            names = sorted(map(str, module["get_input_info"]()["shape"]))
            inputs = {name: module["get_input"](name) for name in names}
    if not inputs:
        return run(*arguments)
    call = partial(run, *arguments)
    return reporter.called(call, address_of(module), "main", [*inputs.values()], [*inputs])


class _Machine:
    """One VM, which may be given a function's arguments some time before it calls it."""

    def __init__(self, place: int, reporter: Reporter) -> None:
        self._place, self._reporter = place, reporter
        self._set: dict[str, Sequence[Any]] = {}
        self._saved: dict[str, tuple[str, Sequence[Any]]] = {}

    def wrapper(self, name: str) -> Wrapper | None:
        if name in ("invoke", "invoke_stateful"):
            return self._invoke
        special = {"set_input": self._set_input, "save_function": self._save_function}
        return None if name in _HOUSEKEEPING else special.get(name) or partial(self._call, name)

    def _set_input(self, function: Any, name: str, *arguments: Any) -> Any:
        result = function(name, *arguments)
        self._set[str(name)] = arguments
        return result

    def _save_function(self, function: Any, name: str, saved: str, *rest: Any) -> Any:
        result = function(name, saved, *rest)
        self._saved[str(saved)] = str(name), rest[1:]
        return result

    def _invoke(self, function: Any, name: str, *rest: Any) -> Any:
        called, arguments = self._saved.get(name) or (str(name), self._set.get(name, ()))
        call = partial(function, name, *rest)
        return self._reporter.called(call, self._place, called, arguments)

    def _call(self, name: str, function: Any, *arguments: Any) -> Any:
        called, bound = self._saved.get(name, (name, ()))
        call = partial(function, *arguments)
        return self._reporter.called(call, self._place, called, (*arguments, *bound))


_MACHINES_BY_PLACE: WeakValueDictionary[int, _Machine] = WeakValueDictionary()
