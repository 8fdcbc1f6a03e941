"""Tuning logs: whether they are applied, whether each schedule is right, and how fast it is.

Each sub-package has its entry points in its `__init__.py`: `logs`, `usage`, `audit` and `speed`.
"""
