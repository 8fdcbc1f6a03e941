"""Compares a module before and after a step: its graph, layouts, fusion and printed IR."""
