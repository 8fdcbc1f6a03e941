"""Draws a step's diff with Graphviz."""
