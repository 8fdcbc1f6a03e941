"""Writes results for the terminal, and as Markdown."""
