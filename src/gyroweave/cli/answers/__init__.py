"""The commands that give answers: eigenmodes, scans and reports."""

import typer

commands = typer.Typer()
