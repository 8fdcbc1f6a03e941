"""All that RelayWatch knows about TVM's IRs and versions.

Each graph-level IR is a folder (`relax/`, `relay/`) that implements `protocol.Dialect`, and is
reached through `dialects.py`. `tir/` handles kernels, and `compat/` the differences between
versions. Importing this package does not import TVM.
"""
