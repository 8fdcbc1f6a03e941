"""The instrument, and one run from its first pass to its report."""
