"""Runs the snapshots of one function on fixed arguments, once for each variation."""
