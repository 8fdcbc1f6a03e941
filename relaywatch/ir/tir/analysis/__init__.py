"""Reads facts from a PrimFunc, without changing it."""
