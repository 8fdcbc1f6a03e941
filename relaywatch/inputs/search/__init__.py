"""Proposes the inputs that a search tries. It runs nothing.

`space.InputSpace` makes a `Candidate` from a `Recipe`. `values.py` and `sizes.py` list the recipes,
from the constants that `constants.py` reads.
"""
