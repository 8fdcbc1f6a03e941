"""Checks whether a log's schedules are right."""
