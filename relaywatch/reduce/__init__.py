"""Turns a failing run into a small reproducer and a bug report.

`replay/` finds a case that fails as the run did, `shrink/` makes it smaller, and `repro/` writes
the files. `reducer.py` runs the three in order.
"""

from relaywatch.reduce.reducer import reduce_report
from relaywatch.results.reduction import Reduction

__all__ = ["Reduction", "reduce_report"]
