"""Relay, on TVM 0.8 to 0.19."""
