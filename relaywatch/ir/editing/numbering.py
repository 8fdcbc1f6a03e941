"""Takes the constants out of a module that is about to be printed, since text would round them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relaywatch.data.tensors import Array, Tensor
from relaywatch.ir.compat.arrays import aligned_copy, to_numpy, to_tvm
from relaywatch.ir.modules import ModuleView
from relaywatch.ir.protocol import Editor


def number_constants(
    module: Any, editor: Editor, prints_exactly: Callable[[Array], bool]
) -> tuple[dict[Any, Any], list[Tensor]]:
    """Replace constants by their indices in a list. Return the module's functions, and that list.

    A finite scalar stays in place if `prints_exactly` says so.
    """
    constants: list[Tensor] = []

    def numbered(data: Any) -> Any | None:
        array = to_numpy(data)
        if not array.ndim and prints_exactly(array) and np.isfinite(array).all():
            return None
        constants.append(Tensor.of(array))
        return to_tvm(aligned_copy(np.array([len(constants) - 1], np.int64)))

    view = ModuleView.of(module)
    graph = {name: editor.with_constants(f, numbered) for name, f in view.graph.items()}
    return {view.variables[n]: f for n, f in {**view.kernels, **graph}.items()}, constants


def number_in(data: Any) -> int:
    """Return the index that `number_constants` put in a constant's data."""
    return int(to_numpy(data)[0])
