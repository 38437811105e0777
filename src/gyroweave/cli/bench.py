"""`gyroweave bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gyroweave.cli.console import format_seconds, notice, print_json, print_table
from gyroweave.cli.options import AsJson, BackendName, Folder, Threads


def bench(
    folder: Folder = Path(),
    steps: Annotated[int, typer.Option(metavar="N", help="How many steps to time.")] = 20,
    backend: BackendName = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Time some steps of a case, after a warm-up. Writes nothing."""
    from gyroweave.case import Case
    from gyroweave.solver.benchmark import benchmark
    from gyroweave.solver.resources import format_bytes

    case = Case.read(folder)
    for message in case.notices:
        notice(message)
    result = benchmark(case, steps, backend=backend, threads=threads)
    if as_json:
        print_json(asdict(result))
        return
    step = result.seconds_per_step
    phases = sorted(result.phases.items(), key=lambda phase: -phase[1])
    print_table(
        [
            ("backend", result.backend_description, ""),
            ("set-up", format_seconds(result.setup_seconds), ""),
            ("peak memory", format_bytes(result.peak_memory_bytes), ""),
            ("step", format_seconds(step), f"{1e9 * step / result.unknowns:.3g} ns per unknown"),
            *(
                (f"  {name}", format_seconds(spent), f"{spent / step:.0%}")
                for name, spent in phases
            ),
        ]
    )
