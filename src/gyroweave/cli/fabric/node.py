"""`gyroweave fabric node-check` and `gyroweave fabric bind`."""

import typer

commands = typer.Typer()
