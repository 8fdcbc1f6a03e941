"""A small channels-last network that TVM 0.26 and 0.27 miscompile."""

from __future__ import annotations

from typing import Any

import numpy as np
import tvm
from tvm import relax

from relaywatch.ir.protocol import Demo

_DESCRIPTION = (
    "Compiling a batch-2 network in Keras's layout (conv2d, batch norm, relu, pool, dense), "
    "with the batch norm folded into the convolution."
)


def _network() -> Any:
    random = np.random.default_rng(0)

    def weight(*shape: int, mean: float = 0.0) -> Any:
        return relax.const(random.normal(mean, 0.25, shape).astype("float32"))

    nn, builder = relax.op.nn, relax.BlockBuilder()
    image = relax.Var("image", relax.TensorType([2, 8, 8, 3], "float32"))
    with builder.function("main", [image]):
        with builder.dataflow():
            kernel = weight(8, 3, 3, 3)
            x = builder.emit(nn.conv2d(image, kernel, padding=1, data_layout="NHWC"), "conv")
            statistics = weight(8, mean=1), weight(8), weight(8), weight(8, mean=1)
            x = builder.emit(nn.batch_norm(x, *statistics, axis=3, training=False), "norm")
            x = builder.emit(nn.relu(x[0]), "relu")
            x = builder.emit(relax.op.mean(x, axis=[1, 2]), "pool")
            logits = builder.emit_output(relax.op.matmul(x, weight(8, 10)), "logits")
        builder.emit_func_output(logits)
    return builder.finalize()


def _compile(module: Any) -> None:
    passes = [relax.transform.FoldBatchnormToConv2D(), relax.get_pipeline("zero")]
    tvm.compile(tvm.transform.Sequential(passes)(module), "llvm")


DEMO = Demo(_DESCRIPTION, _network, _compile)
