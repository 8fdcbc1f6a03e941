"""Saves, analyses, lowers and interprets TIR: `tvm.tirx` and `tvm.s_tir`, or `tvm.tir`."""
