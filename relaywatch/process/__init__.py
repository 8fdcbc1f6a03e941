"""Starts, calls and stops child processes, and reads the machine's limits. It needs no TVM."""
