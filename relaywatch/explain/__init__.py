"""Why a step is wrong, in terms of the model. NumPy and NetworkX only."""
