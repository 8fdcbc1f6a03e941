"""Replays a script's or a driver's calls on every snapshot, each time with fresh state.

`sequences.py` chooses the calls for a module, and `check.py` runs them through its steps.
"""
