"""Stands in for nvcc: builds TVM's CUDA source with g++, for the stand-in driver to load."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

HERE, BUILT = Path(__file__).parent, Path(os.environ["CUDA_STAND_IN"])
KERNEL = re.compile(r'extern "C" __global__ .* (\w+)\((.*)\) \{$', re.MULTILINE)
DYNAMIC = re.compile(r"extern __shared__ .* (\w+) (\w+)\[\];")


def for_the_cpu(source):
    """Drops TVM's preamble, and gives each kernel an entry that unpacks its arguments."""
    kernels = source[source.index('extern "C" __global__') :]
    parts = [DYNAMIC.sub(r"\1* \2 = (\1*)dynamic_shared_memory;", kernels)]
    for name, parameters in KERNEL.findall(kernels):
        types = [
            each.replace("__restrict__", "").rsplit(" ", 1)[0] for each in parameters.split(",")
        ]
        values = ", ".join(f"*({kind}*)given[{place}]" for place, kind in enumerate(types))
        parts.append(f'extern "C" void {name}_thread(void** given) {{ {name}({values}); }}')
    return "\n".join(parts)


def main(arguments):
    source = for_the_cpu(Path(arguments[-1]).read_text())
    flags = ["-w", "-shared", "-fPIC", "-nostdlib", "-Wl,-Bsymbolic", "-include", HERE / "kernel.h"]
    flags.append(f"-DFAST_MATH={int('--use_fast_math' in arguments)}")
    library = BUILT / f"{hashlib.sha256(f'{flags}{source}'.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        unfinished = library.with_suffix(f".{os.getpid()}")
        command = [
            "g++",
            *flags,
            "-xc++",
            "-",
            "-o",
            unfinished,
            f"-L{BUILT}",
            "-l:libcudart.so.13",
            "-lm",
        ]
        subprocess.run(command, input=source, text=True, check=True)
        unfinished.rename(library)
    architecture = re.search(r"sm_(\d+)", " ".join(arguments))[1]
    Path(arguments[arguments.index("-o") + 1]).write_text(f"{architecture} {library}\0")


main(sys.argv[1:])
