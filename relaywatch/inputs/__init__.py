"""Makes the arguments of each call from a signature and the user's arrays. It needs no TVM."""
