"""Executes the runs of a sweep."""
