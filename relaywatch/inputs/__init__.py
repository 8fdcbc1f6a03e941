"""Makes the arguments of each call, from a signature and the user's arrays. It needs no TVM.

The entry point is `argument_sets.make_argument_sets`. `generate.py` draws the values.
"""
