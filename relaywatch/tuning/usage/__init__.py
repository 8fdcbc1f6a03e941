"""Finds which records of a log a compile used."""
