"""Decides whether a difference between two tensors is rounding or a bug. NumPy only."""
