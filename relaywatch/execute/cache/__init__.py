"""The cache of results: in a worker's memory, and on disk."""
