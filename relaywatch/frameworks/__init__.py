"""Runs a model in the framework that it came from. It uses no TVM."""
