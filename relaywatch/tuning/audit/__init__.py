"""Checks whether a log's schedules are right. The entry point is `audit_log`.

`check_batch` and `lost_batch` are for making a `BatchRunner`, which checks records elsewhere.
"""

from relaywatch.tuning.audit.audit import BatchRunner, audit_log
from relaywatch.tuning.audit.checking import check_batch, lost_batch

__all__ = ["BatchRunner", "audit_log", "check_batch", "lost_batch"]
