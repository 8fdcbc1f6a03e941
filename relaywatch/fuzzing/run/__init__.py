"""Chooses seeds, checks their programs and reduces the bugs, here or on Dask."""
