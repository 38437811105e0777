"""What a folder already holds, and so where a launch in it starts."""

import math
from dataclasses import dataclass
from pathlib import Path

from gyroweave.case import Case
from gyroweave.case.keys import KEYS
from gyroweave.case.syntax import parse_setting
from gyroweave.errors import InputError
from gyroweave.storage.restart import RESTART_FILE, TAG_FILE, inspect_restart, read_tag
from gyroweave.storage.series import TIME_FILE
from gyroweave.storage.startup import RESOLVED_INPUT, read_resolved_input
from gyroweave.storage.summary import SUMMARY_FILE, Position, Status, read_progress

# Every name that a run writes. Users keep files of their own beside these, so no pattern will do.
_TEXT = "egrid equilibrium freq grids hosts info memory mpi prec rotation tag time timing version"
_BINARY = (
    "aparb bparb freq geo hb kxky_apar kxky_bpar kxky_e kxky_n kxky_phi kxky_v ky_cflux ky_flux "
    "lky_flux_e lky_flux_n lky_flux_v phib restart restart.old restart.part"
)
_RESULT_FILES = (
    *(f"out.cgyro.{name}" for name in _TEXT.split()),
    *(f"bin.cgyro.{name}" for name in _BINARY.split()),
    RESOLVED_INPUT,
    SUMMARY_FILE,
)
# Besides the grid sizes, these decide which series exist and what their records look like.
_RECORD_KEYS = (
    *("N_FIELD", "BOX_SIZE", "THETA_PLOT", "HIPREC_FLAG", "EXCH_FLAG", "SILENT_FLAG"),
    *("H_PRINT_FLAG", "MOMENT_PRINT_FLAG", "GFLUX_PRINT_FLAG", "FIELD_PRINT_FLAG"),
)


@dataclass(frozen=True)
class Start:
    position: Position
    loads_state: bool = False
    continues: bool = False


def find_start(folder: Path, case: Case) -> Start:
    """Changes nothing, and refuses whatever would lose or garble results."""
    has_state, has_tag = (folder / RESTART_FILE).exists(), (folder / TAG_FILE).exists()
    status, position = read_progress(folder)
    if has_state and has_tag:
        inspect_restart(folder, case)
        tag = read_tag(folder)
        if tag.records > 0:
            _require_same_records(folder, case)
        # The tag has only five digits of the time. If it differs by more, CGYRO has moved on.
        ours = position and position.records == tag.records
        if not (position and ours and math.isclose(position.time, tag.time, rel_tol=6e-5)):
            position = Position(tag.time, 0, tag.records, tag.time)
        return Start(position, loads_state=True, continues=True)
    if has_tag:
        raise InputError(
            f"{folder}: has {TAG_FILE} but no {RESTART_FILE}; restore the checkpoint, or start "
            "again with --fresh"
        )

    # A run of ours that never reached a checkpoint simply starts over.
    unfinished = status in (Status.RUNNING, Status.FAILED) and position is None
    time_file = folder / TIME_FILE
    if time_file.exists() and time_file.stat().st_size > 0 and not unfinished:
        advice = "use another folder, or discard them with --fresh"
        if has_state:
            advice += (
                f". To start from {RESTART_FILE} at t=0, copy it and the input to a new folder"
            )
        raise InputError(f"{folder}: holds results but no checkpoint to continue them; {advice}")
    if has_state:
        inspect_restart(folder, case)
    return Start(Position(), loads_state=has_state)


def _require_same_records(folder: Path, case: Case) -> None:
    earlier = read_resolved_input(folder)
    names = [*_RECORD_KEYS]
    names += ["N_GLOBAL"] * case.integer("GFLUX_PRINT_FLAG")
    names += ["VELOCITY_ORDER"] * case.integer("H_PRINT_FLAG")
    for name in names:
        if name in earlier and parse_setting(KEYS[name], earlier[name]).value != case[name]:
            raise InputError(
                f"{folder}: its results were written with {name}={earlier[name]}, and records with "
                f"{name}={case[name]} would not match them; change it back, use another folder, or "
                "start again with --fresh"
            )


def discard_results(folder: Path) -> None:
    for name in _RESULT_FILES:
        (folder / name).unlink(missing_ok=True)
