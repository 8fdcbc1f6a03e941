"""Applies a log to a compile (`applied`), and reports which records it used (`with_tuning`)."""

from relaywatch.tuning.usage.applying import applied
from relaywatch.tuning.usage.matching import match
from relaywatch.tuning.usage.nearest import explain_miss, other_target
from relaywatch.tuning.usage.usage import with_tuning

__all__ = ["applied", "explain_miss", "match", "other_target", "with_tuning"]
