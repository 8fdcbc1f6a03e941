"""Reads and writes tuning logs."""
