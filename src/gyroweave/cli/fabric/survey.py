"""`gyroweave fabric survey` and `gyroweave fabric diagnose`."""

import typer

commands = typer.Typer()
