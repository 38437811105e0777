"""CGYRO's output files, checkpoints and `summary.json`. docs/output.md describes them."""
