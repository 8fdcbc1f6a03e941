"""Builds, compiles and runs small kernels the same way on every TVM version."""

import textwrap

import ml_dtypes
import numpy as np
import tvm

from relaywatch.ir.tir.interpreter import interpret

try:
    from tvm import tirx as tir
    from tvm.s_tir import Schedule
    from tvm.script import tirx as T

    OLD = False
except ImportError:
    from tvm import tir
    from tvm.script import tir as T
    from tvm.tir import Schedule

    OLD = True

__all__ = ["Schedule", "tir"]

TARGET = "llvm -mtriple=x86_64-linux-gnu" if OLD else "llvm"
E5M2 = "e5m2_float8" if OLD else "float8_e5m2"
E4M3 = "e4m3_float8" if OLD else "float8_e4m3fn"
_NUMPY_TYPES = {
    "bfloat16": ml_dtypes.bfloat16,
    E5M2: ml_dtypes.float8_e5m2,
    E4M3: ml_dtypes.float8_e4m3fn,
}


def numpy_type(dtype):
    return np.dtype(_NUMPY_TYPES.get(dtype, dtype))


def script(source):
    """Parses one function, written in the spelling of TVM 0.27."""
    source = textwrap.dedent(source).strip()
    if OLD:
        source = source.replace("T.sblock_alloc", "T.alloc").replace("T.sblock", "T.block")
        source = source.replace("T.let[T.int32]", "T.int32")
    decorator = "@T.prim_func" if OLD else "@T.prim_func(s_tir=True)"
    return tvm.script.from_source(f"{decorator}\n{source}\n", {"T": T})


def run(function, *arguments, poison_byte=0xFF, **options):
    return interpret({"main": function}, "main", arguments, poison_byte=poison_byte, **options)


def elementwise(expression, result, *inputs, **options):
    """Interprets an expression of `a[i]`, `b[i]` and `c[i]` over arrays."""
    names = {numpy_type(name): name for name in _NUMPY_TYPES}
    size = len(inputs[0])
    parameters = "".join(
        f'{name}: T.Buffer(({size},), "{names.get(array.dtype, array.dtype)}"), '
        for name, array in zip("abc", inputs, strict=False)
    )
    function = script(f"""
        def main({parameters}out: T.Buffer(({size},), "{result}")):
            for i in range({size}):
                out[i] = {expression}
    """)
    return run(function, *inputs, np.zeros(size, numpy_type(result)), **options)[-1]


def build(*source, instruments=()):
    with tvm.transform.PassContext(opt_level=3, instruments=instruments):
        return tvm.build(*source, target=TARGET) if OLD else tir.build(*source, target=TARGET)


def run_compiled(module, *arguments):
    make = tvm.nd.array if OLD else tvm.runtime.tensor
    tensors = [make(each) if isinstance(each, np.ndarray) else each for each in arguments]
    module(*tensors)
    return [each.numpy() if hasattr(each, "numpy") else each for each in tensors]


def snapshots(*source):
    """The compiled module, and its functions after each pass that changed them."""
    seen = []

    def note(label, module):
        functions = {var.name_hint: function for var, function in module.functions.items()}
        changed = not seen or any(
            name not in seen[-1][1] or not function.same_as(seen[-1][1][name])
            for name, function in functions.items()
        )
        if functions and changed:
            seen.append((label, functions))

    @tvm.instrument.pass_instrument
    class Recorder:
        def run_before_pass(self, module, info):
            note(f"before {info.name}", module)

        def run_after_pass(self, module, info):
            note(info.name, module)

    return build(*source, instruments=[Recorder()]), seen
