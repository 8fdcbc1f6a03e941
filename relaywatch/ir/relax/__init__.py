"""Relax, on TVM 0.26 and later."""
