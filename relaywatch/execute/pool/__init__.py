"""The user's end of the worker processes."""

from relaywatch.execute.pool.pool import Pool

__all__ = ["Pool"]
