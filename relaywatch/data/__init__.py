"""Plain values that the stages and the worker processes hand to one another. They need no TVM."""
