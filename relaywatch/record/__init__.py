"""Turns the passes of a compile into a `Recording`. Live TVM objects go no further than here."""
