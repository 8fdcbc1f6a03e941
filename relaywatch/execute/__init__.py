"""Runs snapshots in worker processes. The entry point is `pool.Pool.ask`, given one of `jobs`."""
