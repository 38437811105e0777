"""CGYRO's checkpoint: the state in `bin.cgyro.restart`, and its time in `out.cgyro.tag`.

Two files cannot be replaced at once, and the tag has only five digits of the time. So our position
also goes into the header's padding, where one rename commits it with the state. CGYRO ignores it
there, and drops it when it writes a checkpoint of its own.
"""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from gyroweave.backends import Part
from gyroweave.case import Case, Grid
from gyroweave.errors import InputError
from gyroweave.model.arrays import Complex, Index
from gyroweave.storage.files import Precision, part_of, replace_file, staged

RESTART_FILE = "bin.cgyro.restart"
TAG_FILE = "out.cgyro.tag"

_HEADER_BYTES = 16384
_POSITION_OFFSET, _POSITION_MARK = 8192, b"gyroweave position 1\n"
_MAGIC, _VERSION = 140974129, 3
_SIZE_KEYS = ("N_THETA", "N_RADIAL", "N_SPECIES", "N_XI", "N_ENERGY", "N_TOROIDAL")
_PIECE_BYTES = 8 << 20
_START_AGAIN = "or start again with --fresh"


@dataclass(frozen=True)
class Position:
    """Where a checkpoint stands in its run."""

    time: float = 0.0
    steps: int = 0
    records: int = 0
    record_time: float = 0.0  # of the last record; the next follows PRINT_STEP steps later
    launch_start: float = 0.0  # MAX_TIME counts from here; equals `time` once a launch is complete
    record_keys: dict[str, float] = field(default_factory=dict)  # that the records were made with


@dataclass(frozen=True)
class Blocking:
    """The data is [n block][velocity block][n][velocity][p][θ], as CGYRO's ranks held it."""

    velocity_order: int
    harmonics: int
    velocities: int

    def pieces(self, grid: Grid) -> Iterator[tuple[int, Index]]:
        """Harmonics and velocities in the order of the file, a few megabytes at a time."""
        order = velocities_in_file_order(grid, self.velocity_order)
        count = max(1, _PIECE_BYTES // (16 * grid.n_radial * grid.n_theta))
        for first in range(0, grid.n_toroidal, self.harmonics):
            for block in order.reshape(-1, self.velocities):
                for n in range(first, first + self.harmonics):
                    yield from ((n, block[i : i + count]) for i in range(0, block.size, count))


def velocities_in_file_order(grid: Grid, velocity_order: int) -> Index:
    """Order 2 is our own. In order 1 the species varies fastest."""
    index = np.arange(grid.n_velocity)
    return index if velocity_order == 2 else index.reshape(grid.n_species, -1).T.ravel()


def write_checkpoint(
    folder: Path, case: Case, read: Callable[[Part], Complex], position: Position
) -> None:
    grid, path = case.grid, folder / RESTART_FILE
    blocking = Blocking(case.integer("VELOCITY_ORDER"), 1, grid.n_velocity)
    with staged(path, sync=True) as (file, state_part):
        file.write(_header(case, blocking, position))
        for n, velocities in blocking.pieces(grid):
            piece = read(Part(velocities=velocities, harmonics=slice(n, n + 1)))
            file.write(piece.transpose(2, 1, 3, 0).tobytes())
        with staged(folder / TAG_FILE, sync=True) as (tag_file, tag_part):
            tag_file.write(_tag_text(case, position).encode())
    if case["RESTART_PRESERVATION_MODE"] >= 3 and path.exists():
        previous = folder / f"{RESTART_FILE}.old"
        previous.unlink(missing_ok=True)
        try:
            os.link(path, previous)  # so that there is no moment without a checkpoint
        except OSError:
            path.replace(previous)
    state_part.replace(path)
    tag_part.replace(folder / TAG_FILE)


def write_tag(folder: Path, case: Case, position: Position) -> None:
    replace_file(folder / TAG_FILE, _tag_text(case, position))


def _tag_text(case: Case, position: Position) -> str:
    # CGYRO reads the time from a field of fixed width.
    time = Precision(case).text(position.time)
    return f"{position.records:12d}\n{time}\n{case['DELTA_T']:25.16E}\n"


def has_tag(folder: Path) -> bool:
    """Also if a run was killed between the renames of its state and of its first tag."""
    committed = (folder / RESTART_FILE).exists() and not part_of(folder / RESTART_FILE).exists()
    return (folder / TAG_FILE).exists() or (committed and part_of(folder / TAG_FILE).exists())


def _header(case: Case, blocking: Blocking, position: Position) -> bytes:
    grid = case.grid
    points = grid.n_radial * grid.n_theta
    words = np.zeros(_POSITION_OFFSET // 4, dtype=np.int32)
    words[:8] = _MAGIC, _VERSION, *map(case.integer, _SIZE_KEYS)
    words[8:11] = blocking.velocity_order, blocking.harmonics, blocking.velocities
    # The rest is for people: the split that would give this order, and the options.
    words[11:15] = points, grid.n_toroidal, grid.n_toroidal, case.integer("MPI_RANK_ORDER")
    words[15:17] = case.integer("DELTA_T_METHOD"), case.integer("NONLINEAR_FLAG")
    words[21:25] = case.integer("NUP_THETA"), grid.n_velocity, points, _MAGIC
    header = words.tobytes() + _POSITION_MARK + json.dumps(asdict(position)).encode()
    return header.ljust(_HEADER_BYTES, b"\0")


def read_position(folder: Path) -> Position:
    """From our own entry in the header, or else from the tag."""
    path = folder / RESTART_FILE
    with path.open("rb") as file:
        entry = file.read(_HEADER_BYTES)[_POSITION_OFFSET:].rstrip(b"\0")
    with suppress(ValueError, TypeError):
        if entry.startswith(_POSITION_MARK):
            position = Position(**json.loads(entry.removeprefix(_POSITION_MARK)))
        else:
            path = folder / TAG_FILE
            records, text = path.read_bytes().split()[:2]
            time = float(text)
            position = Position(time, records=int(records), record_time=time, launch_start=time)
        if position.records >= 0 and math.isfinite(
            position.time + position.record_time + position.launch_start
        ):
            return position
    raise InputError(f"{path}: lacks a record count and a time; restore it, {_START_AGAIN}")


def inspect_restart(folder: Path, case: Case) -> Blocking:
    """Checks that the file is whole and belongs to this grid."""
    grid, path = case.grid, folder / RESTART_FILE
    with path.open("rb") as file:
        words = np.frombuffer(file.read(44).ljust(44, b"\0"), dtype=np.int32).tolist()
    if words[:2] != [_MAGIC, _VERSION]:
        raise InputError(
            f"{path}: is not a checkpoint of version {_VERSION}, which CGYRO has written since "
            f"May 2024; replace it, {_START_AGAIN}"
        )
    for name, size in zip(_SIZE_KEYS, words[2:8], strict=True):
        if size != case[name]:
            raise InputError(
                f"{path}: holds a run with {name}={size}, but the input has {case[name]}; "
                f"change it back, use another folder, {_START_AGAIN}"
            )
    blocking = Blocking(*words[8:11])
    divides = min(words[9:11]) > 0 and not (
        grid.n_toroidal % words[9] or grid.n_velocity % words[10]
    )
    size, expected = path.stat().st_size, _HEADER_BYTES + grid.state_bytes
    if size != expected or not divides or blocking.velocity_order not in (1, 2):
        cause = (
            f"has {size} bytes instead of {expected}" if size != expected else "has a bad header"
        )
        raise InputError(f"{path}: {cause}; restore it, {_START_AGAIN}")
    return blocking


def read_restart(folder: Path, case: Case, write: Callable[[Part, Complex], None]) -> None:
    grid, path = case.grid, folder / RESTART_FILE
    blocking = inspect_restart(folder, case)
    with path.open("rb") as file:
        file.seek(_HEADER_BYTES)
        for n, velocities in blocking.pieces(grid):
            shape = (1, velocities.size, grid.n_radial, grid.n_theta)
            piece = np.fromfile(file, dtype=complex, count=math.prod(shape)).reshape(shape)
            if not np.isfinite(piece).all():
                raise InputError(f"{path}: holds NaN or infinity; restore it, {_START_AGAIN}")
            write(
                Part(velocities=velocities, harmonics=slice(n, n + 1)), piece.transpose(3, 1, 0, 2)
            )
