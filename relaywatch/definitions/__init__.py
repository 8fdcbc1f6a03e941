"""What each operator means, in NumPy. It is written from the docstrings, and uses no TVM.

Importing a module registers its definitions: see `registry.py`.
"""

from relaywatch.definitions import (  # noqa: F401
    activations,
    attention,
    casts,
    convolution,
    creation,
    detection,
    elementwise,
    index_maps,
    indexing,
    linear_algebra,
    losses,
    manipulation,
    norms,
    pooling,
    reductions,
    regions,
    relay,
    resize,
    sampling,
    sorting,
)
from relaywatch.definitions.registry import (
    InvalidIndex,
    NoDefinition,
    evaluate,
    index_limits_of,
    is_defined,
    leaves_only_ties_open,
)

__all__ = [
    "InvalidIndex",
    "NoDefinition",
    "evaluate",
    "index_limits_of",
    "is_defined",
    "leaves_only_ties_open",
]
