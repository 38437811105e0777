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


def check(
    folder: Folder = Path(),
    backend: BackendName = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
    keys: Annotated[bool, typer.Option("--keys", help="List all input keys instead.")] = False,
) -> None:
    """Validate a case, and show what it resolves to and the memory it needs. Writes nothing."""
    if keys:
        _list_keys(as_json)
        return

    from gyroweave.case import Case
    from gyroweave.model import Model
    from gyroweave.model.description import describe_case, describe_species
    from gyroweave.solver import resources

    case = Case.read(folder)
    model = Model(case)
    memory = resources.memory_needed(model, backend, resources.choose_threads(case.grid, threads))
    needed, available = sum(memory.values()), resources.memory_available()
    if as_json:
        print_json(
            {
                "input": dict(case),
                "notices": case.notices,
                "unknowns": case.grid.unknowns,
                "steps": case.steps,
                "memory_bytes": needed,
                "memory_bytes_by_purpose": memory,
                "memory_available_bytes": available,
                "fits": needed <= available,
            }
        )
        return

    for message in case.notices:
        notice(message)
    amounts = (
        f"{resources.format_bytes(needed)} of the {resources.format_bytes(available)} available"
    )
    print_table([*describe_case(model).items(), ("memory", amounts)])
    say()
    print_table(describe_species(model))
    say()
    verdict = "." if needed <= available else ", but the case is too large to run on this machine."
    say(f"{case.source} is valid{verdict}")
