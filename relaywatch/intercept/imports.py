"""Keeps each model that TVM imports, until a pass is handed the function that was made from it."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

from relaywatch.errors import brief
from relaywatch.frameworks.source import CannotCompare, SourceModel, unrunnable
from relaywatch.intercept.importers import IMPORTERS, Describe, Importer
from relaywatch.intercept.lazily import patched_in_place, when_imported
from relaywatch.intercept.patches import SharedPatches
from relaywatch.ir import importers
from relaywatch.ir.imported import ImportedFunction
from relaywatch.ir.modules import ModuleView

# TVM's objects cannot be weakly referenced, so the oldest imports are dropped beyond these.
_MOST_KEPT, _MOST_BYTES = 256, 1 << 29
_EDITED = "the module was changed after the import, and not by a watched pass"
_AMBIGUOUS = "several models were imported as this very module"


@dataclass
class _Import:
    function: ImportedFunction
    model: SourceModel
    size: int
    was_found: bool = False


_imports: list[_Import] = []
_inside = threading.local()


def is_importing() -> bool:
    """Whether this thread is in one of TVM's importers, whose own passes are not the user's."""
    return getattr(_inside, "is_set", False) or importers.is_importing()


def models_in(view: ModuleView) -> dict[str, SourceModel]:
    """Return the model that each of a module's functions was imported from, by function.

    It goes by the identity of TVM's objects, or else by a content that only one import gave.
    """
    found = {}
    for name, function in view.graph.items():
        kept = list(_imports)
        origins = [each for each in kept if each.function.is_origin_of(function)]
        equal = [each for each in origins or kept if each.function.computes_as(function, view)]
        if len(equal) == 1:
            found[name], equal[0].was_found = equal[0].model, True
        elif equal:
            found[name] = unrunnable(equal[0].model.framework, _AMBIGUOUS)
        elif origins and not origins[0].was_found:
            found[name] = unrunnable(origins[0].model.framework, _EDITED)
    return found


def _patch(patches: ExitStack) -> None:
    def patch(importer: Importer, module: ModuleType) -> None:
        with suppress(AttributeError, ValueError):  # an unknown TVM is watched with no reference
            function = getattr(module, importer.function)
            patches.enter_context(patched_in_place(function, partial(_import, importer)))

    patches.callback(_imports.clear)
    patches.enter_context(when_imported({i.module: partial(patch, i) for i in IMPORTERS}))


_PATCHES = SharedPatches(_patch)


def capture_imports() -> Callable[[], None]:
    """Keep the models that are imported from now on. Return a function that stops that."""
    return _PATCHES.hold()


def _import(importer: Importer, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if getattr(_inside, "is_set", False):
        return original(*arguments, **keywords)
    describe = _copy_model(importer, original, arguments, keywords)  # the importer may edit it
    _inside.is_set = True
    try:
        result = original(*arguments, **keywords)
    finally:
        _inside.is_set = False
    with suppress(Exception):  # the import is the user's, and must not fail for our sake
        _keep(importer, describe, ImportedFunction(result))
    return result


def _copy_model(importer: Importer, original: Any, arguments: Any, keywords: Any) -> Describe:
    try:
        bound = inspect.signature(original).bind(*arguments, **keywords)
        bound.apply_defaults()
        return importer.copy(bound.arguments)
    except Exception as error:
        model = _not_copied(importer, error)
        return lambda _: model


def _keep(importer: Importer, describe: Describe, function: ImportedFunction) -> None:
    try:
        model = describe(function)
    except Exception as error:
        model = _not_copied(importer, error)
    model = replace(model, importer=importer.label, weights=function.weights)
    _imports.append(_Import(function, model, function.size()))
    # The last two always stay, since one of them may be a second part of the same model.
    while len(_imports) > _MOST_KEPT or sum(each.size for each in _imports[:-2]) > _MOST_BYTES:
        del _imports[0]


def _not_copied(importer: Importer, error: Exception) -> SourceModel:
    is_known = isinstance(error, CannotCompare)
    reason = str(error) if is_known else f"the model could not be copied ({brief(error, 200)})"
    return unrunnable(importer.framework, reason)
