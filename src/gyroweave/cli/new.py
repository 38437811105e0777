"""`gyroweave new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gyroweave.cli.console import print_json, print_table, say
from gyroweave.cli.options import AsJson


def new(
    example: Annotated[
        str | None, typer.Argument(metavar="EXAMPLE", help="Leave it out to list the examples.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="By default, the example's name.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a folder from a bundled example."""
    from gyroweave.case.examples import copy_example, example_names, example_summary

    if example is None:
        examples = {name: example_summary(name) for name in example_names()}
        if as_json:
            print_json({"examples": examples})
        else:
            print_table(list(examples.items()))
        return
    path = copy_example(example, folder or Path(example))
    if as_json:
        print_json({"input": str(path)})
    else:
        say(f"Wrote {path}. Next: gyroweave run {shlex.quote(str(path.parent))}")
