"""Finds the first wrong tensor inside a graph."""
