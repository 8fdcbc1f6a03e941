"""Passes as Python source: what made them, and the context that they ran in."""
