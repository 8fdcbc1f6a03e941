"""Runs kernels on a GPU, or on a remote device through RPC."""
