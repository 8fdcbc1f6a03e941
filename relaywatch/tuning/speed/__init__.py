"""Times the schedules of two logs against each other. The entry point is `compare_logs`."""

from relaywatch.tuning.speed.compare import compare_logs

__all__ = ["compare_logs"]
