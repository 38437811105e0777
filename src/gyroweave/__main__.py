"""`python -m gyroweave`, the same as the `gyroweave` command."""

from gyroweave.cli import main

main()
