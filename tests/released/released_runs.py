"""Small compiles that between them write every kind of file and record."""

from contextlib import suppress
from pathlib import Path

import tvm
from interface_kit import written_keys
from support import relax_faults as faults
from support.relax_networks import tiny
from support.watching import run_cli, watched
from tvm import relax

MODEL = """
import tvm
from tvm.script import relax as R

@tvm.script.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 4), "float32")):
        with R.dataflow():
            y = R.nn.relu(x)
            R.output(y)
        return y
"""


@tvm.transform.module_pass(opt_level=0, name="Raises")
def raises(module, context):
    raise ValueError("no")


def _lower(module):
    wrong = faults.on_tensor(0, faults.scaled(1.5))
    with tvm.target.Target("llvm"):
        relax.get_pipeline("zero")(wrong(module))


def keys_of_each_folder():
    """Writes a drift, a crash with its reduction, and a sweep, into the working directory."""
    watched(_lower, tiny(), out="drift")
    with suppress(ValueError, RuntimeError):
        watched(raises, tiny(), out="crash")
    run_cli("reduce", "crash", "--seconds", 5)
    Path("zoo").mkdir()
    Path("zoo/relu.py").write_text(MODEL)
    run_cli("sweep", "zoo", "--passes", "LegalizeOps", "--out", "sweep")
    return {name: written_keys(name) for name in ("drift", "crash", "sweep")}
