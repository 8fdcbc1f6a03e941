"""Loop-level IR: `tvm.tirx` and `tvm.s_tir`, or `tvm.tir` before TVM 0.25."""
