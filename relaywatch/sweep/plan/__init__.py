"""Lists the runs of a sweep."""
