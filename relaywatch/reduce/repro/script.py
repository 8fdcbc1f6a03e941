"""Writes the text of `repro.py`."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from relaywatch.data.calls import RecordedCall
from relaywatch.data.cuts import Listing
from relaywatch.data.dtypes import is_float
from relaywatch.data.literals import array_literal, float_literal, quoted
from relaywatch.data.tensors import Array, Shape, Tensor, Uninitialised, Value
from relaywatch.ir.compat.arrays import TO_TENSOR
from relaywatch.ir.protocol import Runner
from relaywatch.reduce.case import Pass
from relaywatch.reduce.repro.calls import HELPERS, calls_source
from relaywatch.runfolder.folder import SCRIPT_DATA

FAILED = "FAIL:"
_WIDTH = 100
_UNWRITTEN = 77  # what an output holds before the kernel runs

ARRAYS = """
def arrays(value):
    return [value.numpy()] if hasattr(value, "numpy") else [a for v in value for a in arrays(v)]
"""
_COMPARE = """\
for expected, actual in zip(EXPECTED, arrays(results), strict=True):
    if expected.shape != actual.shape or not {same}:
        print("FAIL: wrong result", "expected:", expected, "actual:", actual, sep="\\n")
        return 1
print("OK: the results are right")
return 0"""
_NO_ERROR = """\
try:
{steps}
except Exception as error:
    print("FAIL: an exception", "expected: no error", f"actual: {{error}}", sep="\\n")
    return 1"""
_IN_A_CHILD = """\
if sys.argv[1:] == ["child"]:
    sys.exit(3 if main() else 0)  # since a fatal error in LLVM exits 1
code = subprocess.run([sys.executable, __file__, "child"]).returncode  # it may kill its process
{hang}if code not in (0, 3):
    print("FAIL: a fatal error", "expected: exit code 0", f"actual: exit code {{code}}", sep="\\n")
sys.exit(code != 0)"""
_HANG = """\
if code == -signal.SIGALRM:
    print("FAIL: a hang", "expected: it ends", "actual: still going after {seconds} s", sep="\\n")
el"""


@dataclass(frozen=True)
class ReproScript:
    """What a script is to do.

    Without `expected` it compares nothing: it applies the passes, and then `runner` if there is
    one.
    """

    title: str
    listing: Listing
    passes: Sequence[Pass]
    runner: Runner | None = None
    inputs: Sequence[Value] = ()
    expected: Sequence[Tensor] | None = None
    outputs: Sequence[int] | None = None  # the arguments that a kernel writes
    tolerance: tuple[float, float] = (0.0, 0.0)
    device: str = "cpu"
    may_raise: bool = False
    may_die: bool = False
    seconds: int | None = None  # for one that may hang, which needs `may_die` too
    calls: Sequence[RecordedCall] = ()  # in place of `inputs`
    search_path: Sequence[str] = ()  # where the user's own passes are imported from


@dataclass
class ScriptText:
    """The text of a script, and the arrays that are too large to be written in it."""

    text: str = ""
    arrays: dict[str, Array] = field(default_factory=dict)

    def literal(self, value: Value) -> str:
        """Return an expression for a value. A large tensor is added to `arrays`."""
        if isinstance(value, tuple):
            return f"({', '.join(map(self.literal, value))},)"
        if isinstance(value, Shape):
            return f"tvm.runtime.ShapeTuple({list(value.dims)})"
        if isinstance(value, Uninitialised):
            return f"np.full({value.shape}, {_UNWRITTEN}, {quoted(value.dtype)})"
        if not isinstance(value, Tensor):
            return float_literal(value) if isinstance(value, float) else repr(value)
        if (literal := array_literal(value.array)) is not None:
            return literal
        name, is_portable = f"a{len(self.arrays)}", value.array.dtype.isbuiltin == 1
        self.arrays[name] = value.array if is_portable else value.array.astype(np.float32)
        return f'DATA["{name}"]' + ("" if is_portable else f".astype({quoted(value.dtype)})")


def write(script: ReproScript) -> ScriptText:
    """Return the text of a script, and its large arrays."""
    written = ScriptText()
    constants = [
        assignment(f"c{index}", written.literal(constant))
        for index, constant in enumerate(script.listing.constants)
    ]
    data = _data(script, written) if script.expected is not None else []
    setup = list(dict.fromkeys(line for step in script.passes for line in step.maker.setup))
    imports = [*script.listing.imports, *(script.runner.imports if script.runner else ())]
    own = [step.maker.setup[-1] for step in script.passes if step.maker.path and script.search_path]
    imports += [line for line in setup if _is_import(line) and line not in own]
    search = [f"sys.path.insert(0, {quoted(folder)})" for folder in script.search_path]
    hang = "" if script.seconds is None else _HANG.format(seconds=script.seconds)
    ending = _IN_A_CHILD.format(hang=hang) if script.may_die else "sys.exit(main())"
    parts = [
        "\n".join(dict.fromkeys([*search, *own])),
        "\n".join([*constants, script.listing.source]),
        *(line for line in setup if not _is_import(line)),
        "\n".join(data),
        *(_helpers(script) if script.expected is not None else ()),
        f"def main():\n{_indented(_main(script))}",
        f'if __name__ == "__main__":\n{_indented(ending)}',
    ]
    return assembled(written, script.title, imports, parts)


def assembled(
    written: ScriptText, title: str, imports: Sequence[str], parts: Sequence[str]
) -> ScriptText:
    """Return the parts as one script, under its title, its imports and the loading of its data."""
    load = [f'DATA = np.load(Path(__file__).with_name("{SCRIPT_DATA}"))'] * bool(written.arrays)
    body = "\n\n".join(part.strip("\n") for part in (*load, *parts) if part)
    body = body.replace("\n\n\n@I", "\n\n@I")
    comment = "\n".join(f"# {line}" for line in textwrap.wrap(title, _WIDTH - 2))
    return ScriptText(f"{comment}\n{_imports(imports, body)}\n\n{body}\n", written.arrays)


def assignment(name: str, value: str | list[str]) -> str:
    """Return a statement that gives a name to an expression, or to a list of them."""
    if isinstance(value, str):
        return _wrapped(f"{name} = {value}")
    if len(line := f"{name} = [{', '.join(value)}]") <= _WIDTH:
        return line
    return "\n".join([f"{name} = [", *(_wrapped(f"    {item},") for item in value), "]"])


def _is_import(statement: str) -> bool:
    return statement.startswith(("import ", "from "))


def _imports(given: Sequence[str], body: str) -> str:
    usual = {
        "signal.": "import signal",
        "subprocess.": "import subprocess",
        "sys.": "import sys",
        "Path(": "from pathlib import Path",
    }
    usual |= {"np.": "import numpy as np", "": "import tvm"}
    lines = dict.fromkeys(line for use, line in usual.items() if use in body)
    packages = sorted(
        {m[1] for line in given if (m := re.fullmatch(r"from tvm import (\w+)", line))}
    )
    lines |= {f"from tvm import {', '.join(packages)}": None} if packages else {}
    lines |= {line: None for line in given if not re.fullmatch(r"from tvm import \w+", line)}
    return "\n".join(sorted(lines, key=lambda line: "__future__" not in line))


def _data(script: ReproScript, written: ScriptText) -> list[str]:
    def listed(name: str, values: Sequence[Value]) -> str:
        return assignment(name, list(map(written.literal, values)))

    if not script.calls:
        return [listed("INPUTS", script.inputs), listed("EXPECTED", script.expected or ())]
    tensors, function = calls_source(script.calls, written.literal)
    assigned = [assignment(name, source) for name, source in tensors.items()]
    return [
        *assigned,
        listed("EXPECTED", script.expected or ()),
        "",
        *map(_wrapped, function.split("\n")),
    ]


def _helpers(script: ReproScript) -> list[str]:
    device = "" if script.device == "cpu" else f", {_device(script)}"
    tensor = f"{TO_TENSOR}(v{device})"
    if script.calls or not all(isinstance(v, Tensor | Uninitialised) for v in script.inputs):
        tensor += " if isinstance(v, np.ndarray) else\n"
        tensor += "            tuple(tensors(v)) if type(v) is tuple else v"
    helpers = [f"def tensors(values):\n    return [{tensor} for v in values]", ARRAYS]
    return helpers + [HELPERS] * bool(script.calls)


def _device(script: ReproScript) -> str:
    return "tvm.cpu()" if script.device == "cpu" else f"tvm.device({quoted(script.device)})"


def _main(script: ReproScript) -> str:
    alarm = [f"signal.alarm({script.seconds})  # ends the process if it hangs"]
    steps = [*(alarm if script.seconds else ()), "mod = Module", *_applied(script.passes)]
    if script.runner is not None:
        body = script.runner.body.replace("DEVICE", _device(script))
        body = body.replace("OUTPUTS", repr(list(script.outputs or ())))
        has_inputs = script.expected is not None and not script.calls
        steps += ["args = tensors(INPUTS)"] * has_inputs + [body]
    text = "\n".join(steps)
    if script.may_raise:
        text = _NO_ERROR.format(steps=_indented(text))
    if script.expected is None:
        return f'{text}\nprint("OK: no error")\nreturn 0'
    return f"{text}\n{_COMPARE.format(same=_same(script))}"


def _same(script: ReproScript) -> str:
    dtypes = {tensor.dtype for tensor in script.expected or ()}
    if not any(map(is_float, dtypes)) and not any(script.tolerance):
        return "np.array_equal(actual, expected)"
    is_native = all(
        dtype in np.sctypeDict and not dtype.startswith(("bf", "float8")) for dtype in dtypes
    )
    pair = "actual, expected" if is_native else 'actual.astype("f8"), expected.astype("f8")'
    has_nan = any(np.isnan(t.array.astype(float)).any() for t in script.expected or ())
    rtol, atol = script.tolerance
    return f"np.allclose({pair}, {rtol:g}, {atol:g}{', equal_nan=True' * has_nan})"


def _applied(passes: Sequence[Pass]) -> Iterator[str]:
    for (target, context), group in groupby(passes, lambda p: (p.recipe.target, p.recipe.context)):
        scopes = [*([target] if target else []), f"tvm.transform.PassContext({context})"]
        line = f"with {', '.join(scopes)}:"
        yield line if len(line) < _WIDTH - 8 else "with " + ", \\\n        ".join(scopes) + ":"
        for step in group:
            if step.is_whole_build:
                yield f"    built = {step.maker.expression.removeprefix('lambda mod: ')}"
            else:
                yield f"    mod = {step.maker.expression}(mod)"


def tolerance_for(expected: Sequence[Tensor], error: float | None) -> tuple[float, float]:
    """Return a script's `rtol` and `atol`.

    They are well under the bug's `error`, but otherwise wide enough for a fix that rounds
    differently.
    """
    floats = [t.array.astype(float) for t in expected if is_float(t.dtype)]
    if not floats:
        return 0.0, 0.0
    scale = max(float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in floats) or 1.0
    relative = min(1e-2, 10.0 ** math.floor(math.log10(error / scale / 4)) if error else 1e-2)
    return relative, float(f"{relative * scale / 10:.1g}")


def _wrapped(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.fill(
        line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
