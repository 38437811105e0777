"""The fabric commands that measure: benchmarks, congestion, burn-in, imports and reports."""

import typer

from gyroweave.cli.fabric.measure import bench, burn, congest, files

commands = typer.Typer()
for name, command, example in (
    ("bench", bench.bench, "mpiexec -n 2 gyroweave fabric bench latency bandwidth --sizes 8:1M"),
    ("congest", congest.congest, "srun -N 20 gyroweave fabric congest --out congest.json"),
    ("burn", burn.burn, "gyroweave fabric burn --seconds 60 --gpus 1 --reference t4"),
    ("import", files.import_logs, "gyroweave fabric import osu_bw.log --out before.json"),
    ("check", files.check, "gyroweave fabric check after.json --reference before.json"),
    ("report", files.report, "gyroweave fabric report before.json after.json"),
):
    commands.command(name, epilog=f"Example: {example}")(command)
