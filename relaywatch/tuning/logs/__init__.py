"""Reads and writes tuning logs. The entry point is `Log.open`. Importing it needs no TVM."""

from relaywatch.tuning.logs.clean import require_new, write_clean
from relaywatch.tuning.logs.log import Log, best_of, by_workload_and_target, rank

__all__ = ["Log", "best_of", "by_workload_and_target", "rank", "require_new", "write_clean"]
