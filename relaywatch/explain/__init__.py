"""Explains a step in terms of the model: what it changed, and which tensor it got wrong. No TVM."""
