"""Shows what fuzzing found: on the terminal, as JSON and as a page."""
