"""Arguments that these commands share."""

from typing import Annotated

import typer

from gyroweave.fabric import mpi

Count = Annotated[int, typer.Option("--count", metavar="K", help="How many modes to find.")]
Tolerance = Annotated[
    float | None,
    typer.Option(
        "--tolerance",
        metavar="R",
        help="The relative residual at which a mode has converged. By default 1e-4.",
    ),
]


def leave_to_first_rank() -> None:
    """Under mpiexec, work that is not shared is done once."""
    if mpi.one_of_several() and mpi.launched_rank() > 0:
        raise typer.Exit
