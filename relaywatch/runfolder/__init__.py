"""The run folder's format, with its only readers and writers. It needs no TVM."""
