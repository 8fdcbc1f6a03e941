"""The graph-level IRs that this TVM has."""

from __future__ import annotations

from functools import cache
from typing import Any

from relaywatch.errors import Unsupported
from relaywatch.ir.compat.features import has_module, has_tirx, require_tvm
from relaywatch.ir.protocol import Dialect


@cache
def load_dialects() -> tuple[Dialect, ...]:
    if has_tirx():
        from relaywatch.ir.relax.dialect import RelaxDialect

        return (RelaxDialect(),)
    if has_module("tvm.relay"):
        from relaywatch.ir.relay.dialect import RelayDialect

        return (RelayDialect(),)
    return ()


def dialect_of(function: Any) -> Dialect:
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
    return next(dialect for dialect in load_dialects() if dialect.name == name)
