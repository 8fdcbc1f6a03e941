"""Whole modules again, from snapshots: to be cut, resized and printed."""
