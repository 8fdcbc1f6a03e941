"""The minimal lowering that makes a PrimFunc runnable."""
