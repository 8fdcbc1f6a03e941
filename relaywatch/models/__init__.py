"""Model files as TVM modules, each with its own framework as the reference."""
