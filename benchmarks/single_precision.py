"""Measures how far single precision departs from double, and how much faster it steps.

    python benchmarks/single_precision.py DIR...

Each DIR holds an input.cgyro, and is only read. Both precisions step through its MAX_TIME in turns.
An error is the largest difference, relative to the largest entry in double precision.
"""

import statistics
from pathlib import Path
from time import perf_counter
from typing import Annotated

import numpy as np
import typer

import gyroweave
from gyroweave import Case, Simulation
from gyroweave.backends import Part
from gyroweave.model.arrays import Complex, Real

TURNS = 5


def departure(single: Complex | Real, double: Complex | Real) -> float:
    return float(np.abs(single - double).max() / (np.abs(double).max() or 1))


def compare(case: Case, steps: int, backend: str, threads: int | None) -> list[float]:
    """The errors of h, φ and the fluxes, and the speed-up."""
    pair = single, double = [
        Simulation(case, backend=backend, threads=threads, precision=precision)
        for precision in ("single", "double")
    ]
    ratios = []
    for turn in np.array_split(np.arange(steps), min(TURNS, steps)):
        seconds = []
        for simulation in pair:
            began = perf_counter()
            simulation.advance(turn.size)
            seconds.append(perf_counter() - began)
        ratios.append(seconds[1] / seconds[0])
    if single.history.rescalings != double.history.rescalings:
        raise SystemExit(f"{case.source}: the two were rescaled differently; use fewer --steps")
    planes = map(Part.plane, range(case.grid.n_theta))
    extremes = [
        (np.abs(single.read(part) - (h := double.read(part))).max(), np.abs(h).max())
        for part in planes
    ]
    difference, largest = np.max(extremes, axis=0)
    return [
        float(difference / (largest or 1)),
        departure(single.fields[0], double.fields[0]),
        departure(single.fluxes().mean, double.fluxes().mean),
        statistics.median(ratios),
    ]


def print_row(name: str, steps: int | str, values: list[float]) -> None:
    errors = " | ".join(f"{error:.1e}" for error in values[:-1])
    print(f"| {name} | {steps} | {errors} | {values[-1]:.2f} |", flush=True)


def main(
    folders: Annotated[list[Path], typer.Argument(help="Folders with an input.cgyro.")],
    steps: Annotated[int, typer.Option(min=0, help="Instead of each case's MAX_TIME.")] = 0,
    backend: str = "cpu",
    threads: Annotated[int | None, typer.Option(min=1)] = None,
) -> None:
    """Compare single precision with double."""
    print("| case | steps | error of h | of φ | of the fluxes | speed-up |")
    print("|---|---|---|---|---|---|")
    rows = []
    for folder in folders:
        try:
            case = Case.read(folder)
            rows.append(compare(case, steps or case.steps, backend, threads))
        except (gyroweave.InputError, gyroweave.RunError) as error:
            raise SystemExit(str(error)) from error
        print_row(folder.name, steps or case.steps, rows[-1])
    if len(rows) > 1:
        print_row("median", "", np.median(rows, axis=0).tolist())
        print_row("largest", "", np.max(rows, axis=0).tolist())


if __name__ == "__main__":
    typer.run(main)
