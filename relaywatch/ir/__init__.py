"""All knowledge of TVM's IRs and versions, behind the protocol in `protocol.py`."""
