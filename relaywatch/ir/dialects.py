"""Lists the graph-level IRs that this TVM has. Only this module imports `relax/` and `relay/`."""

from __future__ import annotations

from functools import cache
from typing import Any

from relaywatch.data.snapshot import Snapshot
from relaywatch.errors import Unsupported
from relaywatch.ir.compat.features import has_relay, has_supported_relax
from relaywatch.ir.compat.support import require_tvm
from relaywatch.ir.protocol import Dialect


@cache
def load_dialects() -> tuple[Dialect, ...]:
    """Import and return the supported IRs of this TVM, the default one first."""
    if has_supported_relax():
        from relaywatch.ir.relax.dialect import RelaxDialect

        return (RelaxDialect(),)
    if has_relay():
        from relaywatch.ir.relay.dialect import RelayDialect

        return (RelayDialect(),)
    return ()


def default_dialect() -> Dialect:
    """Return the IR that models are imported into. `require_tvm` refuses a TVM that has none."""
    return load_dialects()[0]


def dialect_of_module(module: Any) -> Dialect:
    """Return the IR of an IRModule's graph, or the default one if it has only kernels."""
    functions = [function for _, function in module.functions.items()]
    return next((d for d in load_dialects() if any(map(d.owns, functions))), default_dialect())


def dialect_of_snapshot(snapshot: Snapshot) -> Dialect:
    """Return the IR of a snapshot's graph, or the default one if it has only kernels."""
    return default_dialect() if snapshot.graph is None else dialect_named(snapshot.graph.dialect)


def dialect_of(function: Any) -> Dialect:
    """Return the IR of a graph-level function. Raises `Unsupported` if it has none."""
    for dialect in load_dialects():
        if dialect.owns(function):
            return dialect
    kind, version = type(function), require_tvm().__version__
    if "relax" in kind.__module__:
        raise Unsupported(
            f"the early Relax of TVM {version} is not supported; Relax needs TVM 0.26 or later"
        )
    raise Unsupported(f"functions of type {kind.__module__}.{kind.__name__} are not supported")


def dialect_named(name: str) -> Dialect:
    """Return the IR with the name that a snapshot was saved with."""
    return next(dialect for dialect in load_dialects() if dialect.name == name)
