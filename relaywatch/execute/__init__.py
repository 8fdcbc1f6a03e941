"""Executing snapshots in worker processes, and the inputs that they are given."""
