"""Rewrites a kernel so that it logs what it does: undefined operations, or its branches.

`with_checks` and `with_branch_log` are the entry points. Each gives the kernel one more argument,
a float64 log.
"""

from relaywatch.ir.tir.instrumenting.branches import with_branch_log
from relaywatch.ir.tir.instrumenting.checks import with_checks

__all__ = ["with_branch_log", "with_checks"]
