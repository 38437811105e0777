"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that holds input.cgyro.")]
BackendName = Annotated[
    str,
    typer.Option(
        "--backend",
        metavar="auto|cpu|numpy",
        help="cpu is the fast C++, and numpy the slow reference. auto picks the fastest.",
    ),
]
Threads = Annotated[
    int | None,
    typer.Option(
        "--threads",
        metavar="N",
        help="How many threads to use. By default OMP_NUM_THREADS, or else all cores.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
