"""Comparison, and the rule that tells rounding from a bug. NumPy only."""
