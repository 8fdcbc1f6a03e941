"""Turns snapshots back into modules, and edits and prints those, for `relaywatch reduce`."""
