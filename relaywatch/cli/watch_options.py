"""The options that several commands share. Most are arguments of `RelayWatch()`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

Inputs = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]FILE", help="Inputs as .npy or .npz. Can be repeated."),
]
Shape = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]SHAPE",
        help="An input's shape, such as x=2x64, or a symbol's size, such as n=64. Can be repeated.",
    ),
]
Entry = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Run only this function. Default: main, and each public one that a pass changes.",
    ),
]
Driver = Annotated[
    str | None,
    typer.Option(
        metavar="FILE:FUNCTION",
        help="A function that takes a VM and makes the calls to check, such as calls.py:drive. "
        "The file is code, and is run.",
    ),
]
Device = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Where snapshots run: cpu, cuda:0, sim, rpc://HOST:PORT or tracker://HOST:PORT/KEY. "
        "Default: the target's device, or sim, the GPU simulator, if that is absent.",
    ),
]
Rtol = Annotated[
    float | None, typer.Option(help="A relative tolerance, in place of the automatic rule.")
]
Atol = Annotated[
    float | None, typer.Option(help="An absolute tolerance, in place of the automatic rule.")
]
Intended = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIST",
        help="Passes that change results on purpose. They are not blamed, and later steps are "
        "compared with their results. Can be repeated.",
    ),
]
Mode = Annotated[
    str,
    typer.Option(
        metavar="every|bisect",
        help="Run every changed snapshot, or only the last and search if it is wrong.",
    ),
]
Effort = Annotated[
    str,
    typer.Option(
        metavar="quick|standard|thorough",
        help="Make two ordinary calls; or also search values and sizes; or search longer, with "
        "NaN, and beside --inputs too.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The run folder. Default: a new one in relaywatch-runs/."),
]
Seed = Annotated[int, typer.Option(help="The seed of the generated inputs.")]
Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help="How long one snapshot may run, or one kernel's build may take."
    ),
]
Jobs = Annotated[
    int | None, typer.Option(help="Worker processes. Default: one per core, up to eight.")
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the disk cache.")]
Memory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="A budget such as 4GB. Default: the memory that is free."),
]
Reference = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="The expected outputs for --inputs, as .npy or .npz."),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
