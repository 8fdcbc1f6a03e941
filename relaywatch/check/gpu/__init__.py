"""The parts of a check that only a GPU or a remote device needs."""
