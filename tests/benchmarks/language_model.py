"""Checks SmolLM2-135M-Instruct with a paged cache, in float16: a prefill and four decodes.

    python tests/benchmarks/language_model.py [clean] [decode] [attention]

It needs `huggingface_hub` and `safetensors`, and downloads 270 MB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import fields
from pathlib import Path

import psutil
from speed import peak_memory

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = ("The", "Ġcapital", "Ġof", "ĠFrance", "Ġis")  # its tokenizer writes a space as Ġ
CASES = {"clean": "None", "decode": "In `decode` alone", "attention": "In one attention kernel"}
JOINED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def downloaded(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MODEL, name)


def real_weights(names):
    import ml_dtypes  # noqa: F401  the file holds bfloat16
    import numpy as np
    import tvm
    from safetensors.numpy import load_file

    saved = load_file(downloaded("model.safetensors")).items()
    saved = {k.replace("self_attn.", "").replace("mlp.", ""): array for k, array in saved}

    def weight(name):
        layer = name.split(".")[-2]
        parts = [saved[f"model.{name.replace(layer, part)}"] for part in JOINED.get(layer, [layer])]
        return tvm.runtime.tensor(np.concatenate(parts).astype("float16"))

    return list(map(weight, names))


def watch_here(case):
    import tvm

    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support import relax_language_model as llama

    from relaywatch import RelayWatch

    settings = json.loads(Path(downloaded("config.json")).read_text())
    config = llama.Config(**{field.name: settings[field.name] for field in fields(llama.Config)})
    module, shapes = llama.exported(config)
    weights = real_weights(shapes)
    vocabulary = json.loads(Path(downloaded("tokenizer.json")).read_bytes())["model"]["vocab"]
    pieces = {token: piece.replace("Ġ", " ") for piece, token in vocabulary.items()}
    watch, started = RelayWatch(out="run"), time.monotonic()
    with tvm.transform.PassContext(opt_level=3, instruments=[watch]):
        module = llama.wrong_decode()(module) if case == "decode" else module
        built = llama.compiled(module, llama.wrong_attention() if case == "attention" else None)
        vm = tvm.relax.VirtualMachine(built, tvm.cpu())
        tokens = llama.generate(vm, weights, [vocabulary[piece] for piece in PROMPT])
        in_block = time.monotonic() - started
    report, culprit = watch.report, watch.report.culprit
    blamed = culprit and filter(None, [culprit.pass_name, culprit.kernel, culprit.call])
    cells = [
        repr("".join(map(pieces.get, tokens))),
        f"`{report.verdict}`",
        "; ".join(blamed or ()),
        sum(step.status == "skipped" for step in report.steps),
        f"{in_block:.0f} s",
        f"{time.monotonic() - started - in_block:.0f} s",
    ]
    print(" | ".join(map(str, cells)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return watch_here(*options.cases)
    print("| Fault | It says | Verdict | Blamed | Skipped | Block | Check | Peak |")
    print("| --- " * 8 + "|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            child = psutil.Popen(
                [sys.executable, Path(__file__).resolve(), case, "--inside"],
                cwd=folder,
                env={**os.environ, "RELAYWATCH_CACHE": f"{folder}/cache"},
                stdout=subprocess.PIPE,
            )
            peak, cells = peak_memory(child), child.stdout.read().decode().strip()
        print(f"| {CASES[case]} | {cells} | {peak / 1e9:.1f} GB |", flush=True)
    return None


if __name__ == "__main__":
    main()
