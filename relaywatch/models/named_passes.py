"""Finds the passes that `--passes` and `--disable-pass` name."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.ir import building
from relaywatch.ir.compat.registry import function_names
from relaywatch.ir.passes.constructors import Origin, remember
from relaywatch.models.frameworks import failing_as
from relaywatch.models.user_code import guess, users_value

_EXAMPLE = "Write it as FoldConstant,FuseOps(2),my_passes.py:MyPass."


def pass_maker(text: str) -> Callable[[], Any]:
    """Return a function that makes the pass, for text such as `FuseOps(2)` or `mine.py:MyPass`."""
    name, arguments, keywords = _parse_call(text)
    source, _, attribute = name.rpartition(":")
    found = users_value(source, attribute, "--passes") if source else _factory(name, "--passes")

    def make() -> Any:
        if building.is_pass(found) or (source and "(" not in text):
            return as_pass(found, attribute)
        return _made_by(found, arguments, keywords) if source else found(*arguments, **keywords)

    with failing_as(f"Bad --passes: cannot make {text}", _EXAMPLE):
        if not building.is_pass(make()):
            raise UsageError(f"Bad --passes: {text} is not a pass. {_EXAMPLE}")
    return make


def as_pass(value: Any, name: str) -> Any:
    """Return a pass, given that pass, a function from module to module, or what makes the pass."""
    if building.is_pass(value):
        return value
    if _takes_one_argument(value):
        return building.function_as_pass(value, name)
    return _made_by(value, [], {})


def _made_by(factory: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Call the user's factory. A reduction can repeat that, though the pass may be a closure."""
    made = factory(*arguments, **keywords)
    if inspect.isfunction(factory) and building.is_pass(made):
        remember(made.info, Origin(factory, arguments, keywords), by_tvm=False)
    return made


def _parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Split a call into its name and arguments. They must be literals, so nothing is executed."""
    name, bracket, rest = text.partition("(")
    try:
        call = ast.parse(f"f{bracket}{rest}" if bracket else "f()", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        keywords = {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
        return name.strip(), [ast.literal_eval(item) for item in call.args], keywords
    except (SyntaxError, ValueError, TypeError):
        raise UsageError(
            f"Bad --passes: the arguments in {text!r} are not Python literals. {_EXAMPLE}"
        ) from None


def _takes_one_argument(value: Any) -> bool:
    if not inspect.isfunction(value):
        return False
    parameters = inspect.signature(value).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters) == 1


def _factory(name: str, option: str) -> Callable[..., Any]:
    factories = building.pass_factories()
    plain = re.sub(r"^tvm\.|transform\.", "", name)
    if plain not in factories:
        hint = guess(plain, list(factories)) or f" {_EXAMPLE}"
        raise UsageError(f"Bad {option}: this TVM has no pass {name!r}.{hint}")
    return factories[plain]


def names_to_disable(name: str, own: Sequence[str]) -> list[str]:
    """Return the names under which to disable a pass. `own` are the names of `--passes`.

    TVM ignores a name that it does not know, and a pass's name may differ from its factory's.
    """
    registered = {function.rpartition("transform.")[2] for function in function_names()}
    if name in own or (name not in building.pass_factories() and name in registered):
        return [name]
    factory = _factory(name, "--disable-pass")
    try:
        return list(dict.fromkeys([name, str(factory().info.name)]))
    except Exception:  # it needs arguments, so only the usual forms of its name can be given
        package = factory.__module__.split(".")[1]
        return list(dict.fromkeys([name, f"{package}.{name.rpartition('.')[2]}"]))
