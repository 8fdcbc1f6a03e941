"""Remembers the call that made each pass, since a pass does not expose its arguments."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import tvm

from relaywatch.data.recipe import Maker, Recipe
from relaywatch.ir.passes.to_source import as_source, context_arguments
from relaywatch.ir.passes.user_code import Excerpt, imported, is_standard_module, user_scopes

_REMEMBERED_PASSES = 2048
_REMEMBERED_INSTANCES = 4  # those of one class share their PassInfo


@dataclass(frozen=True)
class Origin:
    """A call of a factory, a class or a decorator. It is written as source only when needed."""

    callee: Any
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    decorates: bool = False  # the first argument is the function that the pass is made of

    def embedded(self) -> Maker:
        """Return source that repeats the call, with a copy of any user code that it needs."""
        excerpt, arguments = Excerpt(), list(self.arguments)
        function = arguments.pop(0) if self.decorates else None
        if function is not None and is_standard_module(function.__module__):
            raise LookupError("one of TVM's own pipelines")
        first = [] if function is None else [excerpt.define(function, decorated=False)]
        listed = self._listed(excerpt, first, arguments)
        return excerpt.maker(f"{excerpt.as_source(self.callee)}({listed})")

    def by_import(self) -> Maker:
        """Return source that repeats the call, and imports the user's code from its module."""
        code = self.arguments[0] if self.decorates else self.callee
        scope, name = vars(sys.modules[code.__module__]), code.__name__
        if is_standard_module(code.__module__) or name not in scope:
            raise LookupError(name)
        if self.decorates and isinstance(scope[name], tvm.transform.Pass):
            return imported(scope, name, name)
        excerpt = Excerpt()
        listed = self._listed(excerpt, [name] * self.decorates, self.arguments[self.decorates :])
        own = excerpt.maker(
            f"{excerpt.as_source(self.callee) if self.decorates else name}({listed})"
        )
        found = imported(scope, name, own.expression)
        return Maker(own.expression, (*own.setup, *found.setup), found.path)

    def _listed(self, excerpt: Excerpt, first: list[str], arguments: Sequence[Any]) -> str:
        named = (f"{key}={excerpt.as_source(value)}" for key, value in self.keywords.items())
        return ", ".join([*first, *map(excerpt.as_source, arguments), *named])


# TVM makes thousands of passes for its helper modules, which must not push out the user's.
_MADE: dict[bool, dict[Any, list[Origin]]] = {True: {}, False: {}}


def remember(info: Any, origin: Origin, *, by_tvm: bool) -> None:
    """Note the call that made the pass with this `PassInfo`. `by_tvm` says that TVM called."""
    made = _MADE[by_tvm]
    made[info] = [origin, *made.get(info, ())][:_REMEMBERED_INSTANCES]
    if len(made) > _REMEMBERED_PASSES:
        del made[next(iter(made))]


def forget_all() -> None:
    """Drop every call that `remember` has noted."""
    for made in _MADE.values():
        made.clear()


def members_of(made: Any) -> Iterator[Any]:
    """Yield a pass and, if it is a `Sequential`, all the passes inside it."""
    yield made
    if isinstance(made, tvm.transform.Sequential):
        for member in getattr(made, "passes", ()):
            yield from members_of(member)


class Recipes:
    """Makes and caches the recipes for the passes of one recording."""

    def __init__(self) -> None:
        self._makers: dict[Any, tuple[Maker, ...]] = {}
        self._contexts: dict[Any, str] = {}
        self._targets: dict[Any, str] = {}

    def recipe(self, infos: Sequence[Any]) -> Recipe | None:
        """Return how to apply the pass that is starting again, or None if that cannot be found.

        `infos` has its own `PassInfo`, then those of the passes that enclose it.
        """
        try:
            context, target = tvm.transform.PassContext.current(), tvm.target.Target.current(True)
            if context not in self._contexts:
                self._contexts[context] = context_arguments(context)
            if target is not None and target not in self._targets:
                self._targets[target] = as_source(target)
            outer = (replace(m, is_outer=True) for info in infos[1:] for m in self._makers_of(info))
            makers = (*self._makers_of(infos[0]), *outer)
            return Recipe(makers, self._contexts[context], self._targets.get(target))
        except Exception:  # a recipe is optional, so the recording goes on without it
            return None

    def _makers_of(self, info: Any) -> tuple[Maker, ...]:
        if info not in self._makers:
            ways: list[Callable[[], Maker]] = []
            for origin in (o for made in _MADE.values() for o in made.get(info, ())):
                ways += [origin.embedded, origin.by_import]
            found = []
            for way in ways + self._globals.get(info, []):
                # The user's objects and source files can raise anything.
                with suppress(Exception):
                    found.append(way())
            self._makers[info] = tuple(found)
        return self._makers[info]

    @cached_property
    def _globals(self) -> dict[Any, list[Callable[[], Maker]]]:
        """The passes in the user's global variables, which may have been made before the watch."""
        found: dict[Any, list[Callable[[], Maker]]] = {}
        for scope in user_scopes():
            for name, value in list(scope.items()):
                places = {name: value}
                if type(value) in (list, tuple) and len(value) <= _REMEMBERED_PASSES:
                    places = {f"{name}[{index}]": item for index, item in enumerate(value)}
                for place, item in places.items():
                    if issubclass(type(item), tvm.transform.Pass):
                        found.setdefault(item.info, []).extend(
                            partial(way, scope, name, place) for way in (_copied, imported)
                        )
        return found


def _copied(scope: Mapping[str, Any], name: str, expression: str) -> Maker:
    excerpt = Excerpt()
    excerpt.copy_global(scope, name)
    return excerpt.maker(expression)
