"""Makes a pass again from the source that was recorded for it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from relaywatch.data.recipe import Maker, Recipe


@dataclass(frozen=True)
class RemadePass:
    """A pass, with the target and the `PassContext` to apply it under."""

    transform: Callable[[Any], Any]
    scopes: Sequence[Any]

    def apply(self, module: Any) -> Any:
        """Return what the pass makes of the module."""
        with ExitStack() as stack:
            for scope in self.scopes:
                stack.enter_context(scope)
            return self.transform(module)


def remake(passes: Iterable[tuple[Maker, Recipe]], instrument: Any) -> list[RemadePass]:
    """Evaluate the passes' source in one namespace, as `repro.py` will. It may raise anything."""
    names: dict[str, Any] = {"tvm": tvm, "np": np, "__name__": "repro"}
    made = []
    for maker, recipe in passes:
        sys.path += [maker.path] if maker.path else []
        exec("\n".join(maker.setup), names)
        context = f"tvm.transform.PassContext({recipe.context}, instruments=[instrument])"
        scopes = [eval(s, names, {"instrument": instrument}) for s in (recipe.target, context) if s]
        made.append(RemadePass(eval(maker.expression, names), scopes))
    return made
