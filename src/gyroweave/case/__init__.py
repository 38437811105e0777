"""From `input.cgyro` to one validated, frozen `Case`."""

from gyroweave.case.case import INPUT_FILE, Case, Grid
from gyroweave.case.profiles import FourierShape, PhysicalUnits

__all__ = ["INPUT_FILE", "Case", "FourierShape", "Grid", "PhysicalUnits"]
