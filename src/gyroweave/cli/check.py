"""`gyroweave check`."""

from pathlib import Path
from typing import Annotated

import typer

from gyroweave.cli.console import notice, print_json, print_table, say
from gyroweave.cli.options import AsJson, BackendName, Folder, Threads


def _list_keys(as_json: bool) -> None:
    from gyroweave.case.keys import ALL_SECTIONS, reference_rows

    rows = [row for keys in ALL_SECTIONS.values() for row in reference_rows(keys)]
    if as_json:
        columns = ("name", "default", "allowed", "meaning")
        print_json({"keys": [dict(zip(columns, row, strict=True)) for row in rows]})
    else:
        print_table(rows)


def _print_local_input(folder: Path, as_json: bool) -> None:
    from gyroweave.case import Case

    case = Case.read(folder)
    notices = case.notices
    if case.fourier_shape:
        notices.append("a Fourier surface has no local form, so the Miller shape stands in for it")
    if as_json:
        print_json({"local_input": case.local_input(), "notices": notices})
        return
    for message in notices:
        notice(message)
    say(case.local_input().rstrip("\n"))


def check(
    folder: Folder = Path(),
    backend: BackendName = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
    keys: Annotated[bool, typer.Option("--keys", help="List all input keys instead.")] = False,
    local: Annotated[
        bool,
        typer.Option("--local", help="Print the equivalent input.cgyro without profiles instead."),
    ] = False,
) -> None:
    """Validate a case, and show what it resolves to and the memory it needs. Writes nothing."""
    if keys:
        _list_keys(as_json)
        return

    if local:
        _print_local_input(folder, as_json)
        return

    from dataclasses import asdict

    from gyroweave.case import Case
    from gyroweave.model import Model, stability
    from gyroweave.model.description import describe_case, describe_species
    from gyroweave.solver import resources

    case = Case.read(folder)
    model = Model(case)
    memory = resources.memory_needed(model, backend, resources.choose_threads(case.grid, threads))
    needed, available = sum(memory.values()), resources.memory_available()
    notices, limit = case.notices, None
    if needed <= available:  # the estimate would take long on a grid that is far too large
        limit = stability.stable_step(model)
        notices += stability.step_warnings(model)
    if as_json:
        print_json(
            {
                "input": dict(case),
                "notices": notices,
                "units": asdict(case.units) if case.units else None,
                "stable_step": limit,
                "unknowns": case.grid.unknowns,
                "steps": case.steps,
                "memory_bytes": needed,
                "memory_bytes_by_purpose": memory,
                "memory_available_bytes": available,
                "fits": needed <= available,
            }
        )
        return

    for message in notices:
        notice(message)
    amounts = (
        f"{resources.format_bytes(needed)} of the {resources.format_bytes(available)} available"
    )
    rows = describe_case(model)
    if limit is not None:
        rows["stability"] = f"the linear terms allow fixed steps up to about {limit:.2g}"
    print_table([*rows.items(), ("memory", amounts)])
    say()
    print_table(describe_species(model))
    say()
    verdict = "." if needed <= available else ", but the case is too large to run on this machine."
    say(f"{case.source} is valid{verdict}")
