"""What fuzzing found, and its folder."""
