"""The commands that give answers: eigenmodes, scans and reports."""

import typer

from gyroweave.cli.answers import modes, report, scan

commands = typer.Typer()
commands.command(epilog="Example: gyroweave modes itg --count 3")(modes.modes)
commands.command(epilog="Example: gyroweave scan itg KY=0.1:0.8:8 DLNTDR_1=2,3")(scan.scan)
commands.command(epilog="Example: gyroweave resolution itg --limit 0.01")(scan.resolution)
commands.command(epilog="Example: gyroweave report itg")(report.report)
