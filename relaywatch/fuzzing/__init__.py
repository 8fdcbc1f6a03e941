"""Checks generated programs, and makes one finding of each distinct bug.

`generate/` turns a seed into a program, `run/` chooses the seeds and checks them, `results/` holds
what was found, and `output/` shows it. `run/lifecycle.py` is the entry point.
"""
