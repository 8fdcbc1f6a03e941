"""Decides the status of each step, by comparing the snapshots before and after it."""
