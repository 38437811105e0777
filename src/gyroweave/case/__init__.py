"""From `input.cgyro` to one validated, frozen `Case`."""

from gyroweave.case.case import INPUT_FILE, Case, Grid

__all__ = ["INPUT_FILE", "Case", "Grid"]
