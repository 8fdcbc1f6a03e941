"""Small Relax networks with live activations."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import tirx as T


def function(parameters, body, name="main", attrs=None):
    """A module of one function. `parameters` maps each name to a shape, or a (shape, dtype)."""
    variables = []
    for key, spec in parameters.items():
        shape, dtype = spec if spec and isinstance(spec[-1], str) else (spec, "float32")
        variables.append(relax.Var(key, relax.TensorType(list(shape), dtype)))
    builder = relax.BlockBuilder()
    with builder.function(name, variables, attrs=attrs):
        with builder.dataflow():
            result = body(builder.emit, *variables)
            result = builder.emit_output(
                relax.Tuple(result) if isinstance(result, tuple) else result
            )
        builder.emit_func_output(result)
    return builder.get()


def tiny():
    """One kernel, for tests that are not about the network."""
    return function({"x": (2, 4)}, lambda emit, x: op.tanh(x))


def compile_llvm(module):
    return tvm.compile(module, "llvm")


class Weights:
    def __init__(self, seed=0, dtype="float32"):
        self.random, self.dtype = np.random.default_rng(seed), dtype

    def constant(self, values):
        return relax.const(np.asarray(values).astype(self.dtype), self.dtype)

    def kernel(self, *shape, fan_in=None):
        fan_in = fan_in or np.prod(shape[1:])
        return self.constant(self.random.standard_normal(shape) * np.sqrt(2 / fan_in))

    def bias(self, *shape):
        return self.constant(self.random.normal(0, 0.2, shape))

    def positive(self, size):
        return self.constant(self.random.uniform(0.7, 1.3, size))

    def conv_norm(self, emit, x, channels, size=3, stride=1, groups=1):
        kernel = self.kernel(channels, int(x.ty.shape[1]) // groups, size, size)
        x = emit(op.nn.conv2d(x, kernel, strides=stride, padding=size // 2, groups=groups))
        gamma, variance = self.positive(channels), self.positive(channels)
        statistics = gamma, self.bias(channels), self.bias(channels), variance
        return emit(emit(op.nn.batch_norm(x, *statistics, axis=1, training=False))[0])

    def dense(self, emit, x, width):
        fan_in = int(x.ty.shape[x.ty.ndim - 1])
        return emit(
            op.add(op.matmul(x, self.kernel(fan_in, width, fan_in=fan_in)), self.bias(width))
        )


def resnet(widths=(64, 128, 256, 512), blocks=2, image=64, seed=0, dtype="float32"):
    """By default ResNet-18, at batch 2."""
    weights = Weights(seed, dtype)

    def body(emit, x):
        x = emit(op.nn.relu(weights.conv_norm(emit, x, widths[0], 7, 2)))
        x = emit(op.nn.max_pool2d(x, 3, 2, 1))
        for stage, width in enumerate(widths):
            for block in range(blocks):
                stride = 2 if stage and not block else 1
                y = emit(op.nn.relu(weights.conv_norm(emit, x, width, 3, stride)))
                y = weights.conv_norm(emit, y, width)
                shortcut = x if stride == 1 else weights.conv_norm(emit, x, width, 1, stride)
                x = emit(op.nn.relu(op.add(y, shortcut)))
        return weights.dense(emit, emit(op.mean(x, axis=[2, 3])), 10)

    return function({"image": ((2, 3, image, image), dtype)}, body)


def deep(layers=20, shape=(2, 4, 8, 8), size=3, residual=True):
    """Convolutions whose activations are named `layer0`, `layer1` and so on, then a classifier.

    Without residual connections, so narrow a network soon forgets its earlier layers.
    """
    weights = Weights()

    def body(emit, x):
        for layer in range(layers):
            fan_in = shape[1] * size**2 * (layers if residual else 1)
            kernel = weights.kernel(shape[1], shape[1], size, size, fan_in=fan_in)
            y = op.add(op.nn.conv2d(x, kernel, padding=size // 2), weights.bias(shape[1], 1, 1))
            x = emit(op.add(x, op.nn.relu(y)) if residual else op.nn.relu(y), f"layer{layer}")
        return weights.dense(emit, emit(op.mean(x, axis=[2, 3])), 10)

    return function({"image": shape}, body)


def convnet(seed=0, dtype="float32"):
    weights = Weights(seed, dtype)

    def body(emit, x):
        x = emit(op.nn.relu(weights.conv_norm(emit, x, 4)))
        x = emit(op.add(x, weights.conv_norm(emit, x, 4, groups=4)))
        return weights.dense(emit, emit(op.mean(x, axis=[2, 3])), 5)

    return function({"image": ((2, 3, 6, 6), dtype)}, body)


def perceptron(seed=0, dtype="float32"):
    weights = Weights(seed, dtype)

    def body(emit, x):
        x = emit(op.nn.gelu(weights.dense(emit, x, 16)))
        scores = weights.dense(emit, emit(op.tanh(weights.dense(emit, x, 16))), 6)
        return op.nn.softmax(scores), op.argmax(scores, axis=1)

    return function({"x": ((4, 16), dtype)}, body)


def attention(seed=0, dtype="float32"):
    weights = Weights(seed, dtype)

    def body(emit, x):
        q, k, v = (emit(op.matmul(x, weights.kernel(8, 8))) for _ in range(3))
        scores = op.multiply(op.matmul(q, op.permute_dims(k, [0, 2, 1])), weights.constant(0.35))
        mixed = emit(op.add(x, op.matmul(op.nn.softmax(scores), v)))
        return op.nn.layer_norm(mixed, weights.positive(8), weights.bias(8), axes=[-1])

    return function({"tokens": ((2, 8, 8), dtype)}, body)


def two_heads(seed=0, dtype="float32"):
    weights = Weights(seed, dtype)

    def body(emit, x):
        x = emit(op.add(op.nn.conv2d(x, weights.kernel(4, 4, 3, 3)), weights.bias(4, 1, 1)))
        x = emit(op.nn.avg_pool2d(op.sigmoid(x), 2))
        return op.nn.conv2d(x, weights.kernel(2, 4, 1, 1)), op.sum(op.multiply(x, x), axis=[1])

    return function({"image": ((2, 4, 7, 7), dtype)}, body)


def too_wide_to_vectorize():
    """LLVM takes minutes over this kernel, once its loop is one vector."""
    size = 1 << 14

    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((size,), "float16"), out: T.Buffer((size,), "float16")):
        for i in T.vectorized(size):
            out[i] = (a[i] * a[i] + a[i]) * (a[i] - T.float16(2)) / (a[i] * a[i] + T.float16(1))

    return tvm.IRModule({"main": main})
