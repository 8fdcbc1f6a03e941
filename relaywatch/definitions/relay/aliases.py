"""Gives a Relay operator the definition of a Relax one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relaywatch.definitions.registry import DEFINITIONS, define


def relax(name: str) -> Callable[..., Any]:
    """Return the function that defines a Relax operator, given its short name."""
    return DEFINITIONS[f"relax.{name}"].function


def define_like(
    relax_name: str, *names: str, function: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Define Relay operators that leave open what a Relax one does.

    `function` adapts their arguments and attributes. Without it they are the Relax operator's.
    """
    model = DEFINITIONS[f"relax.{relax_name}"]
    register = define(
        *names,
        leaves_open=model.leaves_open,
        converts=model.converts,
        indices=model.indices,
        only_ties=model.only_ties,
    )
    return register(function or model.function)


def like(relax_name: str, *names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return `define_like` as a decorator."""
    return lambda function: define_like(relax_name, *names, function=function)
