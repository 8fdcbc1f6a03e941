"""Writes a sweep's results for people and for CI."""
