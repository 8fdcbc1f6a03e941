"""Walks the steps of a recording, and assigns blame."""
