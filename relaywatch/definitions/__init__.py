"""What each operator means, in NumPy. It is written from the docstrings, and uses no TVM.

Importing a module registers its definitions: see `registry.py`.
"""

from relaywatch.definitions import (  # noqa: F401
    activations,
    convolution,
    elementwise,
    linear_algebra,
    norms,
    pooling,
    reductions,
)
from relaywatch.definitions.registry import NoDefinition, evaluate, is_defined

__all__ = ["NoDefinition", "evaluate", "is_defined"]
