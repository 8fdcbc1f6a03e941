"""Makes a failing case smaller: its graph, its sizes and its values."""
