"""What the author of a pass needs once it is named: `compare`, and a step's modules and tensors."""

from relaywatch.ir.compat import require_tvm

require_tvm()

from relaywatch.debug.values import all_tensors_of, modules_of, tensors_of  # noqa: E402

__all__ = ["all_tensors_of", "modules_of", "tensors_of"]
