"""Writes `repro.py` and the other files of a bug report."""
