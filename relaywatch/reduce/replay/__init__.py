"""Applies a saved run's passes again, in a child process."""
