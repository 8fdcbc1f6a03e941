"""Tuning logs: whether they are applied, whether each schedule is right, and how fast it is."""
