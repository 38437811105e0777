"""Judges `gyroweave.modes` on generated cases, by long runs of both parities.

    python benchmarks/modes_against_runs.py FIRST_SEED COUNT [--keep FOLDER]

The runs take most of the time. With --keep, they are stored there and not made again.
"""

import json
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer
from regimes import LongRun, fault, generate, long_runs

import gyroweave

LONGER = 6  # runs that disagree before they have settled are made again, this much longer


def stored_runs(case: gyroweave.Case, path: Path, stretch: int = 1) -> list[LongRun]:
    if not path.exists():
        path.write_text(json.dumps([*map(asdict, long_runs(case, stretch))]))
    return [LongRun(**each) for each in json.loads(path.read_text())]


def judge(seed: int, store: Path) -> str:
    """Prints a row, and returns the fault or else the status."""
    regime, keys, grid = generate(seed)
    case = gyroweave.Case.from_keys(**keys | grid)
    runs = stored_runs(case, store / f"{seed}.json")
    start = perf_counter()
    found = gyroweave.modes(case, threads=1)
    seconds, mode = perf_counter() - start, found[0]
    wrong = fault(found.status, mode.omega, mode.gamma, runs)
    if wrong and any(run.omega is None for run in runs):
        runs = stored_runs(case, store / f"{seed}-longer.json", LONGER)
        wrong = fault(found.status, mode.omega, mode.gamma, runs)
    rates = ", ".join(f"{run.gamma:.4f}" + "~" * (run.omega is None) for run in runs)
    print(
        f"| {seed} | {regime} | {found.status} | {mode.omega:.4f} | {mode.gamma:.4f} | {rates} "
        f"| {found.growth_bound:.4f} | {mode.residual:.0e} | {seconds:.1f} | {wrong or ''} |",
        flush=True,
    )
    return wrong or found.status


def main(
    first: Annotated[int, typer.Argument(help="The first seed.")],
    count: Annotated[int, typer.Argument(help="How many cases.")],
    keep: Annotated[Path | None, typer.Option(help="A folder that keeps the runs.")] = None,
    jobs: Annotated[int | None, typer.Option(help="Processes. By default one a core.")] = None,
) -> None:
    """Compare the leading mode with long runs. A rate with ~ is from a run that did not settle."""
    print("| seed | regime | status | ω | γ | γ of the runs | bound | residual | s | fault |")
    print("|---" * 10 + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(jobs) as pool:
        store = keep or Path(scratch)
        store.mkdir(parents=True, exist_ok=True)
        outcomes = Counter(pool.map(partial(judge, store=store), range(first, first + count)))
    print(", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()))
    raise typer.Exit(bool(outcomes["wrong mode"] or outcomes["false stable"]))


if __name__ == "__main__":
    typer.run(main)
