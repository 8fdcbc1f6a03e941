"""Random calls of operators, each with the result that PyTorch or ONNX Runtime gives for it."""

import zlib
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np

CASES = {}  # by TVM's name for the operator: a function that draws one `Call`


class _OnFirstUse:
    """Lets the cases be collected where PyTorch is not installed."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return getattr(import_module(self._module), name)


torch, F = _OnFirstUse("torch"), _OnFirstUse("torch.nn.functional")


@dataclass
class Call:
    arguments: tuple
    expected: object  # a tensor, or a sequence of them. None stands for one that is left open
    attrs: dict = field(default_factory=dict)


def call(expected, *arguments, **attrs):
    return Call(arguments, expected, attrs)


def relay_case(*names):
    """Registers `function(draw, name)` for these operators."""

    def register(function):
        for name in names:
            assert name not in CASES
            CASES[name] = lambda draw, name=name: function(draw, name.removeprefix("relax."))
        return function

    return register


def case(*names):
    return relay_case(*(f"relax.{name}" for name in names))


class Draw:
    def __init__(self, name):
        self.random = np.random.default_rng(zlib.crc32(name.encode()))

    def int(self, least, most):
        return int(self.random.integers(least, most + 1))

    def ints(self, count, least, most):
        return tuple(self.int(least, most) for _ in range(count))

    def of(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.of(False, True)

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 4)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        """At least one, in order, each counted from either end."""
        chosen = sorted(self.order(rank)[: self.int(1, rank)])
        return tuple(axis - self.of(0, rank) for axis in chosen)

    def order(self, count):
        return tuple(self.random.permutation(count).tolist())

    def floats(self, *shape):
        return np.asarray(self.random.standard_normal(shape), "float32")

    def between(self, least, most, *shape):
        return np.asarray(self.random.uniform(least, most, shape), "float32")

    def integers(self, least, most, *shape, dtype="int64"):
        return np.asarray(self.random.integers(least, most + 1, shape), dtype)

    def broadcast(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.of(size, size, 1) for size in shape[self.int(0, len(shape)) :])


def T(array):
    return torch.from_numpy(np.array(array))


def ort(op, *inputs, outputs=1, opset=19, domain="", **attrs):
    """Runs one node in ONNX Runtime. An input that is None is left out."""
    onnx, runtime = import_module("onnx"), import_module("onnxruntime")
    helper = onnx.helper
    feeds = {f"x{at}": np.array(x) for at, x in enumerate(inputs) if x is not None}
    names = [f"x{at}" if x is not None else "" for at, x in enumerate(inputs)]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attrs)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
    )
    opsets = [
        helper.make_opsetid(*pair) for pair in {"": opset, domain: 1 if domain else opset}.items()
    ]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    found = runtime.InferenceSession(model.SerializeToString(), settings).run(None, feeds)
    return found[0] if outputs == 1 else found


def in_layout(tensor, plain, layout):
    """Moves a tensor from a layout such as `NCHW` to another, which may end in a block of 2."""
    tensor, axes = torch.as_tensor(tensor), list(plain)
    for letter in filter(str.islower, layout):
        at = axes.index(letter.upper())
        tensor = tensor.unflatten(at, (-1, 2))
        axes.insert(at + 1, letter)
    order = [axes.index(letter) for letter in layout if letter.isalpha()]
    return tensor.permute(order).contiguous().numpy()
