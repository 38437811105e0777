"""The fabric commands that measure: benchmarks, congestion, burn-in, imports and reports."""

import typer

commands = typer.Typer()
