"""Checking many models across many settings."""
