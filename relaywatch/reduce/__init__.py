"""From a failing run to a small reproducer and a bug report."""

from relaywatch.reduce.reducer import reduce_report
from relaywatch.results.reduction import Reduction

__all__ = ["Reduction", "reduce_report"]
