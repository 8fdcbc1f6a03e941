"""Checks the module as it was before any pass ran."""
