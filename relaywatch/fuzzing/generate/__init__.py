"""Turns a seed into a program. Only `program.py` is given anything of TVM's."""
