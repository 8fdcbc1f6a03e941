"""A step's diff as a Graphviz picture."""
