"""`gyroweave cgyro`: the flags of CGYRO's script."""

import typer

commands = typer.Typer()
